influence:
  method: influence
  damping: null  # from the recipe
  extra_models: 8
