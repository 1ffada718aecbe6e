"""Evaluate a ConvNeXt on a folder of images by class, or on MNIST or CIFAR-10 files.

    python examples/evaluate.py -d DIR -m tiny -t 0.2 -s true --device cpu

Further arguments are overrides for `+experiment=evaluate`, such as model.pretrained=false.
"""

import argparse
import sys

from lit_attrib.run import main

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("-d", "--data", required=True, metavar="DIR")
parser.add_argument("-m", "--model", choices=["tiny", "small", "base", "large"], default="tiny")
parser.add_argument("-t", "--threshold", type=float, help="stop once the accuracy is shown to be below this")
parser.add_argument("-s", "--save", type=str.lower, choices=["true", "false"], help="save every false positive")
parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N; by default a GPU if there is one")
parser.add_argument("overrides", nargs="*")
args = parser.parse_intermixed_args()

accelerator, _, index = args.device.partition(":")
quoted = args.data.rstrip("\\").replace("'", "\\'")
sys.argv[1:] = [
    "+experiment=evaluate",
    f"data.root='{quoted}'",
    f"model=convnext_{args.model}",
    f"min_accuracy={'null' if args.threshold is None else args.threshold}",
    f"trainer.accelerator={accelerator}",
    *([f"trainer.devices=[{index}]"] if index else []),
    *(["callbacks.diagnostics.per_class=all"] if args.save == "true" else []),
    *args.overrides,
]
main()
