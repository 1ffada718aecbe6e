# Any image classifier on Hugging Face: model=hf model.name=microsoft/resnet-50
_target_: lit_attrib.models.HubClassifier
name: ???
pretrained: true
class_map: null
new_head: false
