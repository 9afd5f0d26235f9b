import os
import stat

import pytest
import redis

from callstep import InvalidInput, Unreachable
from callstep.store import keys, open_store
from callstep.store.backend import WAKE, Write
from tests.support.processes import RedisServer, eventually, free_port


def test_store_of_a_newer_format_is_refused_and_left_alone(store, store_settings):
    store.backend.write([Write(put=[(keys.META, "format", "3")])])
    with pytest.raises(InvalidInput, match=r"has format 3.*reads format 2.*Upgrade"):
        open_store(store_settings.store_url, store_settings.namespace)
    assert store.backend.read_table(keys.META)["format"] == "3"


def test_embedded_and_configured_stores_never_mix(tmp_path):
    mock, real = f"sqlite:///{tmp_path}/mock.db", f"sqlite:///{tmp_path}/real.db"
    open_store(mock, embedded=True), open_store(real)
    with pytest.raises(InvalidInput, match="belongs to embedded mode"):
        open_store(mock)
    with pytest.raises(InvalidInput, match="holds real executions"):
        open_store(real, embedded=True)


@pytest.mark.parametrize(
    "url", ["postgres://u:hunter2@h/db", "sqlite://x.db", "x.db", "redis://:hunter2@127.0.0.1:port"]
)
def test_wrong_url_is_refused_without_repeating_it(url):
    with pytest.raises(InvalidInput, match="store URL") as refusal:
        open_store(url)
    assert "hunter2" not in str(refusal.value)


def test_redis_that_is_down_is_named_without_its_password():
    port = free_port()
    with pytest.raises(Unreachable, match=f"redis://127.0.0.1:{port}/3") as failure:
        open_store(f"redis://:hunter2@127.0.0.1:{port}/3")
    assert "hunter2" not in str(failure.value)


def test_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes\n" * 100)
    with pytest.raises(InvalidInput, match=r"notes\.txt cannot be read"):
        open_store(f"sqlite:///{path}")
    assert path.read_text() == "my notes\n" * 100


def test_new_sqlite_file_is_private_to_its_owner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_store("sqlite:///deep/down.db")
    assert stat.S_IMODE((tmp_path / "deep/down.db").stat().st_mode) == 0o600


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_uses_a_connection_of_its_own(store):
    if not (child := os.fork()):
        os._exit(0 if store.backend.write([Write(put=[("t", "child", "1")])]) == [True] else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert store.backend.read_table("t") == {"child": "1"}


def test_namespaces_share_a_redis_and_see_nothing_of_each_other(own_redis):
    first, second = open_store(own_redis.url, "a"), open_store(own_redis.url, "b")
    first.backend.write([Write(put=[("t", "x", "1")])])
    assert second.backend.read_table("t") == {}
    assert sorted(redis.from_url(own_redis.url).keys()) == [b"a:meta", b"a:t", b"b:meta"]


def test_redis_store_goes_on_after_a_restart_that_empties_the_script_cache(own_redis):
    backend = open_store(own_redis.url).backend
    backend.write([Write(put=[("t", "a", "1")])])
    own_redis.kill()
    with pytest.raises(Unreachable):
        backend.read_table("t")
    own_redis.start()
    assert backend.write([Write(expect=[("t", "a", "1")], put=[("t", "a", "2")])]) == [True]


def test_full_redis_refuses_a_write_whole(own_redis):
    backend = open_store(own_redis.url).backend
    backend.write([Write(put=[("t", "a", "1")])])
    redis.from_url(own_redis.url).config_set("maxmemory", 1)
    with pytest.raises(Unreachable, match="maxmemory"):
        backend.write([Write(drop=[("t", "a")], put=[("t", "b", "2")])])
    assert backend.read_table("t") == {"a": "1"}


def test_write_is_acknowledged_only_once_the_replica_has_it(own_redis, tmp_path):
    (folder := tmp_path / "replica").mkdir()
    redis.from_url(own_redis.url).config_set("repl-diskless-sync-delay", 0)
    follow = ["--replicaof", "127.0.0.1", own_redis.port]
    with RedisServer(folder, durable=False, options=follow) as replica:
        copy = redis.from_url(replica.url)
        eventually(lambda: copy.info("replication")["master_link_status"] == "up")
        backend = open_store(f"{own_redis.url}?wait_replicas=1").backend
        backend.write([Write(put=[("t", "a", "1")])])
        assert copy.hget("callstep:t", "a") == b"1"
    with pytest.raises(Unreachable, match="0 of 1 replicas"):
        backend.write([])


def test_user_with_no_right_to_channels_can_still_write_and_wait(own_redis):
    redis.from_url(own_redis.url).execute_command("ACL SETUSER app on >pw ~* +@all resetchannels")
    backend = open_store(own_redis.url.replace("//", "//app:pw@")).backend
    assert backend.write([Write(put=[("t", "a", "1")], wake=True)]) == [True]
    assert not backend.listen(WAKE).wait(0.2)
