dir: runs/banks/{recipe}  # {recipe} is the recipe's hash, so a second run reuses or resumes the bank
num_subsets: 100
ratio: 0.5
runs_per_subset: 5
paired: false  # true gives every subset the same seeds in each run, for a ratio near 1
devices: auto  # or a number, or GPUs such as [0,2]
workers_per_gpu: 1
shard: null  # i/n trains one part of the bank, and does nothing else
stack: auto
time_limit: null  # seconds after which no fit starts; a rerun goes on
accelerator: ${oc.select:trainer.accelerator,auto}  # auto, cpu, gpu, cuda or mps
threads: 1
weights: last  # or best, by a ModelCheckpoint among trainer.callbacks
store: weights  # or outputs
