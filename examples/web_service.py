"""A web service on the light install: python examples/web_service.py MODEL [HOST [PORT]]

curl localhost:8000 -d '["a gorgeous, witty movie"]'

`make_app` gives a WSGI application, so gunicorn can run it too.
"""

import json
import sys
from wsgiref.simple_server import make_server

from kimcnn_tf import TextClassifier

MAX_BYTES = 1_000_000


def make_app(model):
    classifier = TextClassifier.load(model)

    def app(request, start_response):
        try:
            size = int(request.get("CONTENT_LENGTH") or 0)
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"POST a JSON list of texts, of at most {MAX_BYTES:,} bytes.")
            status, body = (
                "200 OK",
                classifier.classify(json.loads(request["wsgi.input"].read(size))),
            )
        except (ValueError, RecursionError) as error:  # KimCNNError is a ValueError
            status, body = "400 Bad Request", {"error": str(error)}
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(body).encode()]

    return app


def serve(model, host="127.0.0.1", port=8000):
    with make_server(host, int(port), make_app(model)) as server:
        print(f"http://{host}:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
