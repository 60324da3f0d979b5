"""A gRPC proxy in front of `pstest`, for what the real service does and `pstest` does not."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
from google.pubsub_v1 import StreamingPullResponse


class Proxy(grpc.GenericRpcHandler):
    """Passes calls on. A message's `age` attribute takes that many seconds off its publish time."""

    def __init__(self, upstream):
        self.errors = {}
        """The status with which to fail each of these methods."""
        self.refused = []
        self._channel = grpc.insecure_channel(upstream)
        self._server = grpc.server(ThreadPoolExecutor(16), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        self._server.stop(0).wait()
        self._channel.close()

    def service(self, details):
        def call(request, context):
            if status := self.errors.get(details.method.rpartition("/")[2]):
                self.refused.append(request)
                context.abort(status, "as the test asked")
            return self._channel.unary_unary(details.method)(request)

        def pull(requests, context):
            responses = self._channel.stream_stream(details.method)(requests)
            context.add_callback(responses.cancel)
            with suppress(grpc.RpcError):
                yield from map(_aged, responses)

        if details.method.endswith("/StreamingPull"):
            return grpc.stream_stream_rpc_method_handler(pull)
        return grpc.unary_unary_rpc_method_handler(call)


def _aged(data):
    response = StreamingPullResponse.pb().FromString(data)
    for received in response.received_messages:
        received.message.publish_time.seconds -= int(received.message.attributes.get("age", 0))
    return response.SerializeToString()
