_target_: lit_attrib.models.LanguageModel
words: ${oc.select:data.words,1000}
length: ${oc.select:data.length,32}
width: 32
lr: 0.01
