"""What is kept on the disk for a large input is the same as what is kept in memory."""

import pickle

from helpers import class_folders, shard_bytes

import tfrecipes


def test_spooling_changes_no_byte(monkeypatch):
    job = {"input": class_folders(each=9), "shards": 3, "splits": {"train": 0.7, "test": 0.3}}
    tfrecipes.run(**job, output="small")
    files = list(tfrecipes.Input("photos").files)
    monkeypatch.setattr("tfrecipes.storage.disk_list._BUFFER_BYTES", 300)
    monkeypatch.setattr("tfrecipes.storage.input._CHUNK", 4)
    monkeypatch.setattr("tfrecipes.engine.item_table._IN_MEMORY", 2)
    tfrecipes.run(**job, output="large")
    assert shard_bytes("large") == shard_bytes("small")
    spooled = pickle.loads(pickle.dumps(tfrecipes.Input("photos").files))
    assert (
        spooled == files and spooled[-1] == files[-1] and spooled[3:9] + files == files[3:9] + files
    )
