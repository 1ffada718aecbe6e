import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch

from lit_attrib.data import MNIST, MNIST5k
from lit_attrib.exceptions import InputError

IMAGES = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
LABELS = np.arange(6, dtype=np.uint8)
FILES = {
    f"{split}-{kind}-idx{array.ndim}-ubyte": struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
    + array.tobytes()
    for split in ("train", "t10k")
    for kind, array in [("images", IMAGES), ("labels", LABELS)]
}


def write(folder, rename=str, pack=bytes):
    for name, content in FILES.items():
        path = Path(folder, rename(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pack(content))


def check_loads(mirrors=(), **options):
    data = MNIST("root", train_size=5, num_queries=2, mirrors=mirrors, **options)
    data.prepare_data()
    data.setup("fit")
    images, labels = data.train_set.tensors
    np.testing.assert_allclose(images[:, 0], (IMAGES[:5] / 255 - 0.1307) / 0.3081, atol=1e-6)
    assert labels.tolist() == [0, 1, 2, 3, 4] and len(data.query_set) == 2


@pytest.mark.parametrize(
    ("rename", "pack"),
    [
        (str, bytes),
        ("{}.gz".format, gzip.compress),
        ("{}.gz".format, bytes),
        (lambda name: name.replace("-idx", ".idx").upper(), bytes),
        ("MNIST/raw/{}".format, bytes),
    ],
)
def test_files_as_people_have_them(rename, pack):
    write("root", rename, pack)
    check_loads()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("length", [0, 10, -20])
def test_a_truncated_file_is_named(pack, length):
    write("root", pack=lambda content: pack(content)[:length])
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte is truncated.*Delete it"):
        check_loads()


@pytest.fixture
def mirror(tmp_path):
    write("served", "{}.gz".format, gzip.compress)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_tries_the_next_mirror_and_happens_once(mirror):
    checksums = {name: "md5:" + hashlib.md5(Path(f"served/{name}.gz").read_bytes()).hexdigest() for name in FILES}
    check_loads([f"{mirror}/gone", mirror], checksums=checksums)
    check_loads(mirrors=[])


def test_a_download_with_another_checksum_is_refused_and_not_kept(mirror):
    with pytest.raises(InputError, match=r"could not be downloaded(.|\n)*MD5"):
        check_loads([mirror])
    assert not list(Path("root").iterdir())


def test_the_bundled_digits_are_split_by_seed():
    first, second = MNIST5k(), MNIST5k(seed=1)
    for data in (first, second):
        data.setup("fit")
    train, queries = first.train_set.tensors[1], first.query_set.tensors[1]
    assert torch.cat([train, queries]).bincount().tolist() == [500] * 10
    assert len(queries) == 500 and queries.bincount().min() > 30
    assert not torch.equal(queries, second.query_set.tensors[1])
