# data=custom data._target_=my_project.MyDataModule +data.batch_size=32
_target_: ???
