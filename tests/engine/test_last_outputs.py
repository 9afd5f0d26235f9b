import pytest

from callstep import (
    CacheConfig,
    ConditionGreaterThan,
    ConditionStep,
    DefinitionError,
    ForEachStep,
    LastOutput,
    ParameterFloat,
    ParameterInteger,
    Pipeline,
    StepRetryPolicy,
    WaitStep,
)
from callstep.core.pipelines import Pipelines
from callstep.definition.compiler import check_definition
from callstep.runtime import maintenance
from tests.support.scenes import Scene, call

DEPLOY = call("deploy", outputs={"score": float})
LAST = LastOutput("deploy", "score", default=0)
READ = call("read", {"last": LAST})
LARGE = ["x" * 100] * 100


def seen(scene, **options):
    """Give what the reader gets in a new execution, in which nothing succeeds."""
    arguments = scene.start(**options)["read"].arguments
    scene.stop().advance("1h")
    return arguments["last"]


def deployed(scene, score, **options):
    return scene.start(**options).succeed("deploy", score=score).finish().advance("1s")


def test_it_is_the_default_and_then_the_last_success():
    scene = Scene(DEPLOY, READ)
    assert repr(seen(scene)) == "0.0"
    first = deployed(scene, 0.5).id
    scene.start().fail("deploy").finish()
    assert seen(scene) == 0.5
    note = f"last-output: It got output 'score' of step 'deploy' from execution {first}."
    assert note in scene["read"].history


def test_a_success_counts_though_its_execution_fails_or_still_runs():
    scene = Scene(DEPLOY, READ).start().succeed("deploy", score=0.5)
    assert seen(scene) == 0.5


def test_the_execution_that_started_later_counts_whichever_ends_later(store_settings):
    where = {"store_url": store_settings.store_url, "namespace": store_settings.namespace}
    scene = Scene(DEPLOY, READ, **where).start().advance("1s")
    earlier = scene.id
    deployed(scene, 2).id = earlier
    assert seen(scene.succeed("deploy", score=1)) == 2
    scene.worker.committer.store.close()


def test_an_execution_never_reads_its_own_success():
    scene = deployed(Scene(DEPLOY, call("read", {"last": LAST}, depends_on=[DEPLOY])), 1)
    assert scene["read"].arguments == {"last": 0}
    assert deployed(scene, 2)["read"].arguments == {"last": 1}


def test_a_step_reads_its_own_last_output():
    scene = Scene(call("count", {"n": LastOutput("count", "n", 0)}, {"n": int}))
    for n in range(3):
        assert scene.start()["count"].arguments == {"n": n}
        scene.succeed("count", n=n + 1)


def test_retries_of_the_reader_see_the_same_value_and_a_rerun_sees_the_new_one():
    policy = StepRetryPolicy(["Callstep.ALL"], interval_seconds=600, max_attempts=2)
    scene = deployed(Scene(DEPLOY, call("read", {"last": LAST}, retry_policies=[policy])), 1)
    slow = scene.start().fail("deploy").fail("read").advance("1s").id
    deployed(scene, 2).id = slow
    assert scene.advance("1h").sent[-1][1].arguments == {"last": 1}
    assert scene.fail("read").retry()["read"].arguments == {"last": 1}
    assert scene.select("read")["read"].arguments == {"last": 2}


def test_all_children_of_a_body_step_see_the_same_value():
    scene = Scene(DEPLOY, ForEachStep("each", [1, 2], 1, [READ])).start().advance("1s")
    slow = scene.id
    deployed(scene, 2).id = slow
    assert scene.succeed("read-0")["read-1"].arguments == {"last": 0}


def test_it_outlives_retention_and_deletion_but_not_its_pipeline():
    scene = deployed(Scene(DEPLOY, READ, retention=1000), 1).advance("1h")
    committer = scene.worker.committer
    maintenance.remove_expired(committer)
    assert (committer.store.executions.count(), seen(scene)) == (0, 1)
    scene.operations.delete(deployed(scene, 2).id)
    assert seen(scene) == 2
    Pipelines(committer).delete("play")
    scene.upsert(DEPLOY, READ)
    assert seen(scene) == 0


def test_a_version_that_begins_to_read_it_finds_an_earlier_success():
    scene = deployed(Scene(DEPLOY), 1)
    scene.operations.delete(scene.id)
    scene.upsert(DEPLOY, READ)
    assert seen(scene) == 1


def test_a_cache_hit_counts_and_a_copy_or_a_given_output_does_not():
    n = ParameterInteger("N", 1)
    cached = call("deploy", {"n": n}, {"score": float}, cache_config=CacheConfig(True))
    scene = Scene(cached, READ, call("after", {"x": cached.out.score}), parameters=[n])
    deployed(scene, 1)
    second = deployed(scene, 2, parameters={"N": 2}).id
    assert scene.start().finish().advance("1s")["deploy"].cached
    scene.id = second
    scene.select("after").finish().select("after", outputs={"deploy": {"score": 3}}).finish()
    assert scene.select("read")["read"].arguments == {"last": 1}


def test_its_value_is_part_of_the_readers_cache_key():
    scene = Scene(DEPLOY, call("read", {"last": LAST}, cache_config=CacheConfig(True)))
    assert [deployed(scene, 1)["read"].cached for _ in range(3)] == [False, False, True]


def test_a_draft_reads_all_successes_and_only_drafts_read_its_own():
    scene = deployed(Scene(DEPLOY, READ), 1)
    text = Pipeline("play", steps=[READ, DEPLOY]).definition()
    draft = Pipelines(scene.worker.committer).draft("play", text)
    assert deployed(scene, 2, draft=draft)["read"].arguments == {"last": 1}
    assert (seen(scene), seen(scene, draft=draft)) == (1, 2)
    assert seen(deployed(scene, 3), draft=draft) == 3


def test_a_large_value_is_kept_once_it_is_read():
    wide = call("deploy", outputs={"score": list})
    scene = deployed(Scene(wide), LARGE)
    first = scene.id
    scene.upsert(wide, READ)
    assert seen(scene) == LARGE
    scene.operations.delete(first)
    assert "too large to be kept" in scene.start()["read"].reason
    scene.operations.delete(scene.succeed("deploy", score=LARGE).id)
    assert seen(scene) == LARGE


def test_a_value_of_an_earlier_type_is_cast_or_fails_the_reader():
    text = call("deploy", outputs={"score": str})
    scene = deployed(Scene(text), "0.5")
    scene.upsert(DEPLOY, READ)
    assert seen(scene) == 0.5
    scene.upsert(call("deploy", outputs={"score": int}), READ)
    assert 'now must be of type Integer, but is "0.5"' in scene.start()["read"].reason


@pytest.mark.parametrize(("kind", "expected"), [(float, 0), (float | None, None)])
def test_a_null_is_a_value_only_for_an_output_that_may_be_null(kind, expected):
    scene = deployed(deployed(Scene(call("deploy", outputs={"score": kind}), READ), 1), None)
    assert seen(scene) == expected


def test_with_no_default_the_reader_fails_until_there_is_a_value():
    scene = Scene(DEPLOY, call("read", {"last": LastOutput(DEPLOY, "score")})).start()
    assert "there is none yet. Give LastOutput a default." in scene["read"].reason
    first = scene.fail("deploy").advance("1s").id
    deployed(scene, 1).id = first
    assert scene.retry()["read"].arguments == {"last": 1}


def test_the_default_may_be_null_or_a_value():
    floor = ParameterFloat("Floor", 0.3)
    lasts = [LastOutput("deploy", "score", default) for default in (None, floor)]
    assert seen(Scene(DEPLOY, call("read", {"last": lasts}), parameters=[floor])) == [None, 0.3]


def test_a_condition_compares_with_the_champion():
    train = call("train", outputs={"score": float})
    better = ConditionGreaterThan(train.out.score, LAST)
    scene = Scene(train, ConditionStep("better", conditions=[better], if_steps=[DEPLOY]))
    endings = [scene.start().finish(score=score)["deploy"].status for score in (5, 3, 4, 6)]
    assert endings == ["Succeeded", "Skipped", "Skipped", "Succeeded"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (LastOutput("deplyo", "score"), "Did you mean 'deploy'"),
        (LastOutput("deploy", "scroe"), "Did you mean 'score'"),
        (LastOutput("deploy", "score", "0"), "default of type String"),
        (LastOutput("deploy", "score", float("-inf")), "JSON cannot hold"),
        (LastOutput("fit", "score"), "once for each item"),
        (LastOutput("wait", "score"), "declares no outputs"),
        (LastOutput(DEPLOY.out.score, "score"), "where a string belongs"),
    ],
)
def test_a_mistake_is_refused_in_the_definition(value, words):
    loop = ForEachStep("each", [1], 1, [call("fit", outputs={"score": float})])
    with pytest.raises(DefinitionError, match=words):
        Scene(DEPLOY, loop, WaitStep("wait", "1s"), call("read", {"last": value}))


def test_it_survives_json_and_is_an_extension():
    lasts = [LAST, LastOutput(DEPLOY, "score"), LastOutput(DEPLOY, "score", None)]
    text = Pipeline("p", steps=[DEPLOY, call("read", {"last": lasts})]).definition()
    assert Pipeline.from_definition("p", text).definition() == text
    with pytest.raises(DefinitionError, match="uses LastOutput"):
        check_definition("p", text, aws=True)
