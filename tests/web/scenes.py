"""Executions in any state, made with no worker, on a clock that the test moves."""

from callstep import (
    ApprovalStep,
    CallbackOutput,
    CallbackOutputTypeEnum,
    CallbackStep,
    ConditionGreaterThanOrEqualTo,
    ConditionStep,
    CurrentItem,
    FailStep,
    ForEachStep,
    JobStep,
    ParameterBoolean,
    ParameterFloat,
    ParameterInteger,
    ParameterString,
    Pipeline,
    StepDependency,
    StepRetryPolicy,
    TriggerCondition,
)
from callstep.clock import wall_clock
from callstep.core.executions import Executions, StartOptions
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.messages import Reply, ReplyStatus
from callstep.runtime.transports import Transports
from callstep.store.workers import WorkerReport
from callstep.times import MINUTE
from tests.jobs import support as job_requests
from tests.support.rounds import worker_with

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/gpu-jobs"


def call(name, inputs=None, outputs=None, **options):
    return CallbackStep(name, QUEUE, inputs or {}, outputs or {}, **options)


def training():
    source = ParameterString("Source", default_value="s3://lake/clicks/latest")
    region = ParameterString("Region", default_value="eu", enum_values=["eu", "us"])
    rounds = ParameterInteger("Rounds", default_value=400)
    least = ParameterFloat("LeastScore", default_value=0.8)
    full = ParameterBoolean("FullRefresh", default_value=False)
    extract = call("extract", {"source": source, "full": full}, {"shards": list, "rows": int})
    shards = ForEachStep(
        "featurize",
        extract.properties.Outputs["shards"],
        max_concurrency=8,
        for_each_body=[call("shard", {"part": CurrentItem()})],
    )
    profile = call("profile", {"rows": extract.properties.Outputs["rows"]})
    train = call(
        "train",
        {"rounds": rounds, "region": region},
        [
            CallbackOutput("model", CallbackOutputTypeEnum.Artifact),
            CallbackOutput("score", CallbackOutputTypeEnum.Float),
        ],
        depends_on=[shards],
        retry_policies=[StepRetryPolicy(["OutOfMemory"], interval_seconds=120, max_attempts=3)],
    )
    model, score = train.properties.Outputs["model"], train.properties.Outputs["score"]
    approve = ApprovalStep(
        "sign-off",
        {"model": model, "score": score},
        {"traffic": int, "announce": bool, "note": str},
        description="May this model serve live traffic?",
        timeout="P2D",
    )
    load = call("load-test", {"model": model})
    deploy = call("deploy", {"percent": approve.properties.Outputs["traffic"]}, depends_on=[load])
    gate = ConditionStep(
        "good-enough",
        depends_on=[profile],
        conditions=[ConditionGreaterThanOrEqualTo(score, least)],
        if_steps=[approve, load],
        else_steps=[FailStep("too-weak", "The model scored too low.")],
    )
    undo = call("roll-back", depends_on=[StepDependency(deploy, TriggerCondition.FAILED)])
    steps = [extract, shards, profile, train, gate, deploy, undo]
    return Pipeline("ranker", parameters=[source, region, rounds, least, full], steps=steps)


def fan(width):
    parts = [call(f"part-{number}", depends_on=["split"]) for number in range(width)]
    return Pipeline("fan", steps=[call("split"), *parts, call("merge", depends_on=parts)])


def chain(length):
    steps = [call(f"s{n}", depends_on=[f"s{n - 1}"] if n else None) for n in range(length)]
    return Pipeline("chain", steps=steps)


def loop(items, at_once=None):
    body = [call("work", {"item": CurrentItem()})]
    return Pipeline("loop", steps=[ForEachStep("each", list(range(items)), at_once, body)])


def scored():
    fit = call("fit", outputs={"rows": int, "accuracy": float}, display_name="Fit the model")
    return Pipeline("scored", steps=[fit])


def jobs():
    request = job_requests.training(channels={"train": "s3://data/train"}, metrics={"auc": "(.*)"})
    ranges = {"IntegerParameterRanges": [{"Name": "depth", "MinValue": "2", "MaxValue": "9"}]}
    search = job_requests.tuning(request, "auc", ranges)
    steps = [JobStep("train", "Training", request), JobStep("tune", "Tuning", search)]
    return Pipeline("jobs", steps=steps)


class Stage:
    def __init__(self, committer):
        self.committer, self.operations = committer, Executions(committer)
        self.now = wall_clock()
        committer.clock = lambda: self.now

    def store(self, pipeline, **details):
        Pipelines(self.committer).upsert(
            pipeline.name, pipeline.definition(), PipelineDetails(**details)
        )

    def start(self, pipeline, parameters=None, **options):
        if not self.committer.store.pipelines.get(pipeline.name):
            self.store(pipeline)
        id = self.operations.start(pipeline.name, parameters, StartOptions(**options)).id
        self.wait(0)
        return id

    def wait(self, span):
        self.now += span
        while worker_with(self.committer, Transports())[0].fire_timers():
            pass
        outbox = self.committer.store.outbox
        for lane in outbox.lanes():  # as if a worker had sent the requests
            sent = outbox.claim(lane, self.now, self.now + MINUTE, 100_000)
            outbox.finish([each.address for each in sent])

    def reply(self, id, step, status="Succeeded", **said):
        token = self.operations.token_of(id, step)
        self.operations.reply(Reply(token, ReplyStatus(status), **said))

    def step(self, id, name):
        return self.operations.read(id, [name])[1][name]

    def worker(self, id="w1", **fields):
        times = {"started_at": self.now, "reported_at": self.now}
        report = WorkerReport(id=id, host="host", pid=1, **times | fields)
        self.committer.store.workers.report(report, {})

    def scored(self, accuracy, took=MINUTE):
        """An execution of `scored()` that has ended. With no accuracy, it has failed."""
        id = self.start(scored())
        self.wait(took)
        outputs = {"rows": 1000, "accuracy": accuracy}
        self.reply(id, "fit", *["Failed"] * (accuracy is None), outputs=outputs)
        return id

    def ran_jobs(self, auc=0.91):
        self.committer.store.resources.set_job_routes({"*": QUEUE})
        id = self.start(jobs())
        self.wait(MINUTE)
        described = {
            "ModelArtifacts": {"S3ModelArtifacts": "s3://data/models/7/model.tar.gz"},
            "FinalMetricDataList": [{"MetricName": "auc", "Value": auc}],
        }
        self.reply(id, "train", outputs=described)
        best = {
            "TrainingJobName": "trial-002",
            "TrainingJobStatus": "Completed",
            "TunedHyperParameters": {"depth": "6"},
            "FinalHyperParameterTuningJobObjectiveMetric": {"MetricName": "auc", "Value": 0.93},
        }
        trials = [best, {"TrainingJobName": "trial-001", "TrainingJobStatus": "Failed"}]
        self.reply(id, "tune", outputs={"BestTrainingJob": best, "TrainingJobSummaries": trials})
        return id

    def trained(self, score=0.87, shards=2, **options):
        """`training()`, up to the approval."""
        id = self.start(training(), **options)
        self.wait(6 * MINUTE)
        self.reply(id, "extract", outputs={"shards": list(range(shards)), "rows": 48_210_554})
        for index in range(shards):
            self.wait(14 * MINUTE // shards)
            self.reply(id, f"shard-{index}")
        self.wait(3 * MINUTE)
        self.reply(id, "profile")
        self.wait(5 * MINUTE)
        self.reply(id, "train", "Failed", error="OutOfMemory", reason="CUDA ran out of memory.")
        self.wait(3 * MINUTE)
        self.wait(24 * MINUTE)
        model = {"uri": "s3://models/ranker/7", "type": "system.Model", "metadata": {"trees": 400}}
        self.reply(id, "train", outputs={"model": model, "score": score})
        return id
