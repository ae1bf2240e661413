"""Request bodies of any size, in bounded memory."""

import random

import pytest
from machine import MIB
from processes import wait_until
from stage import answer, chunk, post

FORM = 'Content-Type: multipart/form-data; boundary="cut"'
BLOCK = (random.Random(1).randbytes(990) + b'\r\n--cu\r\n\r\nname="model"\r\n').ljust(1024) * 1024
FILE = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="model"\r\n\r\n'
END = b"--cut--\r\n"


def field(name, value):
    return b'--cut\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (name, value)


def upload(stage, fields, chunked, parts):
    frame = chunk if chunked else bytes
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {sum(map(len, parts))}"
    client = stage.client(post(None, *fields, framing, path="/v1/audio/transcriptions"))
    for part in (*parts, b""):
        client.send(frame(part))
    return client


def expect_upload(stage, client, parts):
    server = stage.accept()
    head = server.head()
    assert (int(head["Content-Length"]), head["Transfer-Encoding"]) == (sum(map(len, parts)), None)
    assert all(server.read(len(part)) == part for part in parts)
    server.send(answer())
    assert client.receive().status == 200


@pytest.mark.parametrize(("model_first", "chunked", "blocks"), [(False, True, 300), (True, False, 40)])
def test_a_large_form_is_routed_and_renamed_in_bounded_memory(stage, model_first, chunked, blocks):
    def form(model):
        named = field(b"model", model)
        return [named * model_first + FILE, *[BLOCK] * blocks, b"\r\n" + named * (not model_first) + END]

    spool = stage.machine.folder / "spool"
    spool.mkdir()
    stage.start({"model": "whisper/large-v3"}, spool_dir=str(spool))
    with stage.bounded_memory():
        client = upload(stage, [FORM], chunked, form(b"a"))
        wait_until(stage.has_caller, "the upload to be sent on")
        assert (len(stage.files(str(spool))), list(spool.iterdir())) == (1, [])
        expect_upload(stage, client, form(b"whisper/large-v3"))
    wait_until(lambda: not stage.files(str(spool)), "the file to be closed")


def test_large_json_is_routed_and_edited_in_bounded_memory(stage):
    stage.start({"aliases": ["b"], "strip_params": ["top_k"]})
    text = [rb"\"model\": \\ [{ " * 65536] * 40
    with stage.bounded_memory():
        client = upload(stage, [], True, [b'{"top_k":1,"image":"', *text, b'","model":"b"}'])
        expect_upload(stage, client, [b'{"image":"', *text, b'","model":"a"}'])


def test_many_bodies_that_wait_do_not_all_stay_in_memory(stage):
    stage.start({"concurrency": 4}, ready=False, spool_dir=str(stage.machine.folder))
    clients = [stage.client(post(BLOCK, path="/upstream/a/")) for _ in range(100)]
    stage.gateway.wait_for("a", waiting=100)
    assert len(stage.files(f"{stage.machine.folder}/gpudoze-body")) >= 36
    stage.listen()
    assert all(stage.serve().body == BLOCK for _ in clients)
    assert all(client.receive().status == 200 for client in clients)


def test_an_abandoned_upload_leaves_no_file_and_wakes_nothing(stage):
    stage.start(ready=False, spool_dir=str(stage.machine.folder))
    client = stage.client(post(None, f"Content-Length: {3 * MIB}", path="/upstream/a/")).send_blocks(BLOCK, 2)
    spooled = f"{stage.machine.folder}/gpudoze-body"
    wait_until(lambda: stage.files(spooled), "the body to be spooled")
    client.reset()
    wait_until(lambda: not stage.files(spooled), "the file to be closed")
    assert not stage.ports()


def test_a_form_must_name_one_model(stage):
    stage.start(ready=False)
    for parts, status, words in [
        (field(b"models", b"a"), 400, "names no 'model'"),
        (field(b"model", b"a") * 2, 400, "twice"),
        (field(b"model", b"x" * 5000), 400, "up to 200 bytes"),
        (field(b"model", b"b"), 404, "no model 'b'"),
    ]:
        got = stage.ask(post(parts + END, FORM))
        assert got.status == status and words in got.error
