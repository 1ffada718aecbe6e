# model=custom model._target_=my_project.MyModule +model.lr=0.1
_target_: ???
