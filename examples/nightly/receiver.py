"""Print Callstep's events, as a chat tool would show them. It listens on 127.0.0.1:8099."""

import os

import waitress
from flask import Flask, request
from standardwebhooks import Webhook, WebhookVerificationError

app = Flask(__name__)
webhook = Webhook(os.environ["CALLSTEP_EVENTS_SECRET"])


@app.post("/")
def receive():
    try:
        event = webhook.verify(request.get_data(), dict(request.headers))
    except WebhookVerificationError:
        return "The signature is wrong.", 401
    print(event["text"], flush=True)
    return "", 204


if __name__ == "__main__":
    waitress.serve(app, listen="127.0.0.1:8099")
