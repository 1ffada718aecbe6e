"""The real `tensorboard` on loopback, and Chromium to look at it."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import psutil
from playwright.sync_api import sync_playwright

# Without these, Chromium calls home at every start.
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def tensorboard(logdir, *options):
    """Yields its address."""
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", logdir, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+/\S*", said)):
                line = server.stdout.readline()
                assert line, f"TensorBoard did not start:\n{said}"
                said += line
            yield address[0]
        finally:
            if server.poll() is None:
                for process in [*psutil.Process(server.pid).children(), server]:  # its data server too
                    process.terminate()


@contextmanager
def chromium():
    """Yields a browser."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "There is no chromium on PATH. `make test-browser` installs it."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield browser
        browser.close()


@contextmanager
def new_page(browser):
    """Yields a page with storage of its own, which can reach only this machine."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:")), lambda route: route.abort())
        yield context.new_page()
