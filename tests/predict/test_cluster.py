"""Real scheduler and worker processes on 127.0.0.1."""

import json
import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

import landtrace
from landtrace.errors import InputError
from landtrace.predict.store import BlockLayer
from landtrace.scene.source import open_raster
from tests.models import tiny_model
from tests.rasters import town, write_raster

distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("landtrace.predict.cluster")


@contextmanager
def dask(folder, *arguments):
    command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1"]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def scheduler(folder):
    file = folder / "scheduler.json"
    with dask(folder, "scheduler", "--port", 0, "--scheduler-file", file) as process:
        while not (file.exists() and file.read_text().endswith("}")):
            assert process.poll() is None
            time.sleep(0.05)
        yield json.loads(file.read_text())["address"], process


def worker(folder, address):
    options = "--nthreads", 1, "--no-nanny", "--local-directory", folder
    return dask(folder, "worker", address, *options)


def wait_for_workers(address, count):
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(count, timeout=120)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with scheduler(folder) as (address, _), worker(folder, address):
        wait_for_workers(address, 1)
        yield address


def test_pixels_are_those_of_threads_though_a_worker_is_killed(address, tmp_path, monkeypatch):
    model = tiny_model(tmp_path / "model", blend=True, window=128, height="optional")
    rgb, mask, _ = town(768)
    image = write_raster(tmp_path / "town.tif", rgb)
    dsm = write_raster(tmp_path / "dsm.tif", (100 + 6 * mask).astype("float32"))
    run = partial(landtrace.buildings, image, model=model, dsm=dsm, quiet=True)
    for threads in (1, 2):
        run(tmp_path / f"{threads}.tif", probability=tmp_path / f"p{threads}.tif", threads=threads)

    with worker(tmp_path, address) as doomed:
        wait_for_workers(address, 2)
        with cluster.Cluster(address) as workers:
            assert len(set(workers.map(subprocess.getoutput, ["sleep 0.05; echo $PPID"] * 24))) == 2
        kept, put = [], BlockLayer.put

        def put_and_kill(layer, window, packed):
            kept.append(window)
            if len(kept) == 3:
                doomed.kill()
            put(layer, window, packed)

        monkeypatch.setattr(BlockLayer, "put", put_and_kill)
        run(tmp_path / "3.tif", probability=tmp_path / "p3.tif", scheduler=address)
    assert len(kept) > 10
    for names in (["1", "2", "3"], ["p1", "p2", "p3"]):
        assert len({(tmp_path / f"{name}.tif").read_bytes() for name in names}) == 1


def test_results_come_in_order_with_few_in_flight(address):
    taken = []
    with cluster.Cluster(address) as workers:
        results = workers.map(abs, (taken.append(n) or -n for n in range(30)))
        assert next(results) == 0 and len(taken) <= 6
        assert list(results) == list(range(1, 30))


def test_telemetry_is_off_on_workers(address):
    with cluster.Cluster(address) as workers:
        assert list(workers.map(os.getenv, ["OPENVINO_TELEMETRY_OPTOUT"])) == ["1"]


def test_a_file_that_workers_cannot_read_is_found_first(address, tmp_path, monkeypatch):
    write_raster(tmp_path / "here.tif", town()[0])
    monkeypatch.chdir(tmp_path)  # a relative path means nothing in the worker's folder
    with cluster.Cluster(address) as workers:
        workers.check(["here.tif"])
        with pytest.raises(InputError, match=r"worker tcp://127.* cannot read an input: .*here"):
            workers.check([], partial(open_raster, "here.tif"))
        with pytest.raises(InputError, match=r"here\.tif"):
            list(workers.map(open_raster, ["here.tif"]))


def test_a_worker_compiles_for_its_own_threads_and_not_for_its_machine(address, tmp_path):
    image = write_raster(tmp_path / "town.tif", town()[0])
    model = tiny_model(tmp_path / "model")
    landtrace.buildings(image, tmp_path / "out.tif", model=model, scheduler=address, quiet=True)

    def last_loaded():
        return list(sys.modules["landtrace.model.backends"]._loaded)[-1][2:]

    with distributed.Client(address, set_as_default=False) as client:
        assert list(client.run(last_loaded).values()) == [(1, 1)]


def test_a_failure_on_a_worker_is_not_taken_for_a_lost_scheduler(address, tmp_path):
    with cluster.Cluster(address) as workers:
        with pytest.raises(InputError, match=r"worker tcp://127.* failed: .*gone\.tif"):
            list(workers.map(os.stat, [tmp_path / "gone.tif"]))
        assert list(workers.map(abs, [-1])) == [1]


def test_a_worker_with_other_weights_of_the_same_size_is_refused(address, tmp_path, monkeypatch):
    image = write_raster(tmp_path / "town.tif", town()[0])
    model, check = tiny_model(tmp_path / "model", pixel_size_m=0.31), cluster.Cluster.check
    graph = model / "model.onnx"

    def retrain_and_check(*arguments):
        graph.write_bytes(graph.read_bytes().replace(struct.pack("<f", -4), struct.pack("<f", 40)))
        check(*arguments)

    monkeypatch.setattr(cluster.Cluster, "check", retrain_and_check)
    with pytest.raises(InputError, match="different model"):
        landtrace.buildings(image, tmp_path / "out.tif", model=model, scheduler=address)


def test_a_tls_address_with_no_certificates_is_explained(address):
    with pytest.raises(InputError, match="TLS"), cluster.Cluster(address.replace("tcp", "tls")):
        pass


def test_a_worker_names_what_differs(tmp_path):
    problem = partial(cluster._problem, probe=b"N.")
    (tmp_path / "a.tif").write_text("12345")
    assert "Install 9.9" in problem("9.9", {})
    assert "different file" in problem(landtrace.__version__, {str(tmp_path / "a.tif"): 4})
    assert "cannot read" in problem(landtrace.__version__, {str(tmp_path / "b.tif"): 4})


def test_no_worker_and_a_lost_scheduler_are_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKER_S", 0.2)
    monkeypatch.setattr(cluster, "CONNECT_S", 2)
    with ExitStack() as stack:
        address, process = stack.enter_context(scheduler(tmp_path))
        workers = stack.enter_context(cluster.Cluster(address))
        with pytest.raises(InputError, match="dask worker"):
            workers.check([])
        process.kill()
        process.wait()
        with pytest.raises(InputError, match="was lost"):
            list(workers.map(abs, [1]))


def test_no_scheduler_is_explained(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_S", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InputError, match="dask scheduler"), cluster.Cluster(address):
            pass
