# On the trained model alone, without the mean over extra models.
influence:
  method: influence
  damping: null  # from the recipe
  extra_models: 0
