"""Runs the ranking pipeline in embedded mode, with SQS and S3 mocked on loopback."""

import argparse
import sys

import boto3
from pipeline import BUCKET, HANDLERS, SETTINGS, least_ndcg, pipeline

from callstep import ExecutionFailed, embedded
from callstep.artifacts import info


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--least-ndcg", type=float, default=least_ndcg.default_value)
    parameters = {least_ndcg.name: parser.parse_args().least_ndcg}

    with embedded(handlers=HANDLERS):
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket=BUCKET)
        pipeline.upsert()
        execution = pipeline.start(parameters=parameters)
        print(f"Building the dataset, and training with {len(SETTINGS)} settings...", flush=True)
        try:
            execution.wait()
        except ExecutionFailed as failure:
            sys.exit(str(failure))

        for index, settings in enumerate(SETTINGS):
            fit = execution.outputs(f"fit-{index}")
            print(f"Depth {settings['max_depth']}: validation NDCG@10 {fit['score']:.4f}")
        scores = execution.outputs("evaluate")
        print(f"Held-out NDCG@10 of the best: {scores['ndcg']:.4f}")
        print(f"Held-out NDCG@10 of a random order: {scores['random_ndcg']:.4f}")
        model = info(execution.outputs("promote")["artifact"]["uri"])
        depth = model.metadata["params"]["max_depth"]
        print(f"Promoted the {model.type} of depth {depth} to {model.url}")


if __name__ == "__main__":
    main()
