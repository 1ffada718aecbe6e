ekfac:
  method: ekfac
  damping: null  # from the recipe
  extra_models: 8
