"""Ask TF Serving over gRPC: python examples/grpc_client.py "a text" "another text" """

import argparse

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

parser = argparse.ArgumentParser()
parser.add_argument("texts", nargs="+")
parser.add_argument("--server", default="localhost:8500")
parser.add_argument("--model", default="kimcnn")
args = parser.parse_args()

request = predict_pb2.PredictRequest()
request.model_spec.name = args.model
request.model_spec.signature_name = "serving_default"
request.inputs["text"].CopyFrom(tf.make_tensor_proto(args.texts))
with grpc.insecure_channel(args.server) as channel:
    answer = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30)

outputs = {name: tf.make_ndarray(tensor) for name, tensor in answer.outputs.items()}
for i, text in enumerate(args.texts):
    label = outputs["label"][i].decode() if outputs["confident"][i] else "?"
    if "selected" in outputs:  # a multi-label model
        selected = outputs["classes"][i][outputs["selected"][i]]
        label = f"[{b', '.join(selected).decode()}]"
    print(f"{label}  {outputs['score'][i]:.3f}  {text}")
