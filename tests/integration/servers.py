"""Starts the servers that `scripts/fetch-servers.sh` fetched."""

import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

CACHE = Path(os.environ.get("FDSTREAM_CACHE", Path.home() / ".cache" / "fdstream"))
PRISM = CACHE / "prism" / "prism"
FLINK_ADVICE = Path(__file__).parents[2] / "pipelines" / "flink" / "config.yaml"

# A test's servers live for minutes on a few shared cores, where quick starts beat peak speed.
JAVA = [
    "java",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Xmx1500m",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
]

KAFKA_SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
log.dirs={folder}/data
log.retention.ms=-1
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.session.timeout.ms=120000
"""

PASSWORD = "hunter2 &=#"
SECURED_LISTENERS = f"""
listeners=PLAINTEXT://127.0.0.1:{{port}},CONTROLLER://127.0.0.1:{{controller_port}},\\
    SASL_PLAINTEXT://127.0.0.1:{{sasl_port}},SASL_SSL://127.0.0.1:{{tls_port}}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,\\
    SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
listener.name.sasl_plaintext.sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=\\
    org.apache.kafka.common.security.plain.PlainLoginModule required user_me="{PASSWORD}";
listener.name.sasl_ssl.sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=\\
    org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.ssl.client.auth=required
ssl.keystore.type=PEM
ssl.keystore.location={{folder}}/both.pem
ssl.truststore.type=PEM
ssl.truststore.location={{folder}}/certificate.pem
"""

# Flink's start scripts would work out the memory sizes; a bare task manager must be told each.
FLINK_SETTINGS = """
jobmanager.rpc.address: localhost
jobmanager.rpc.port: {rpc_port}
rest.address: localhost
rest.port: {rest_port}
io.tmp.dirs: {folder}
web.tmpdir: {folder}
execution.checkpointing.dir: file://{folder}/checkpoints
heartbeat.timeout: 180s
pekko.ask.timeout: 120s
metrics.fetcher.update-interval: 500ms
taskmanager.numberOfTaskSlots: 6
taskmanager.cpu.cores: 2
taskmanager.memory.task.heap.size: 1g
taskmanager.memory.task.off-heap.size: 256m
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.network.sort-shuffle.min-buffers: 64
taskmanager.memory.network.min: 128m
taskmanager.memory.network.max: 128m
taskmanager.memory.managed.size: 128m
taskmanager.memory.jvm-metaspace.size: 512m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
"""


def wait_until(condition, what, seconds=240):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def while_alive(process, log):
    """A `wait_until` that fails at once, with the end of its log, if this process ends."""

    def wait(condition, what):
        def is_met():
            assert process.poll() is None, f"it ended:\n{Path(log).read_text()[-2500:]}"
            return condition()

        return wait_until(is_met, f"{what}; see {log}")

    return wait


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


@contextmanager
def running(command, log, port=None, **options):
    """A process, once it listens on `port`. It and its children are killed on the way out."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        if port:
            while_alive(process, log)(listening, "a server to listen")
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def java(jars, main, *arguments):
    assert (CACHE / jars).is_dir(), f"{CACHE / jars} is missing; run make test-integration"
    return [*JAVA, "-cp", f"{CACHE / jars}/*", main, *map(str, arguments)]


def portable_options(job_endpoint):
    return [
        "--runner=PortableRunner",
        f"--job_endpoint={job_endpoint}",
        "--environment_type=LOOPBACK",
        "--job_server_timeout=240",
    ]


@contextmanager
def prism(folder):
    port = free_port()
    command = [PRISM, "--job_port", port, "--serve_http=false"]
    with running(command, folder / "prism.log", port):
        yield f"localhost:{port}"


@contextmanager
def pubsub(folder):
    port = free_port()
    with running([CACHE / "pubsub" / "pubsub", port], folder / "pubsub.log", port):
        yield f"127.0.0.1:{port}"


@contextmanager
def kafka(folder, **secured_ports):
    """Given a `sasl_port` and a `tls_port`, it also listens there for users who log in."""
    port, settings = free_port(), folder / "server.properties"
    text = KAFKA_SETTINGS + (SECURED_LISTENERS if secured_ports else "")
    settings.write_text(
        text.format(port=port, controller_port=free_port(), folder=folder, **secured_ports)
    )
    storage = ["kafka.tools.StorageTool", "format", "-t", uuid.uuid4().hex[:22], "-c", settings]
    formatted = subprocess.run(java("kafka", *storage), capture_output=True, text=True)
    assert formatted.returncode == 0, formatted.stderr
    with running(java("kafka", "kafka.Kafka", settings), folder / "kafka.log", port):
        yield f"127.0.0.1:{port}"


@contextmanager
def expansion_service(folder, deprecated_read=True):
    port = free_port()
    command = java(
        "flink",
        "org.apache.beam.sdk.expansion.service.ExpansionService",
        port,
        "--defaultEnvironmentType=EMBEDDED",
        *["--experiments=use_deprecated_read"] * deprecated_read,
        # The cluster has these jars already, and staging them would cost each job a minute.
        f"--filesToStage={CACHE / 'flink' / 'job-server.jar'}",
    )
    with running(command, folder / "expansion.log", port):
        yield f"localhost:{port}"


@contextmanager
def flink(folder):
    """A standalone cluster. Beam's embedded one would ignore `--savepoint_path`."""
    rest_port, job_port = free_port(), free_port()
    restarts = [
        line for line in FLINK_ADVICE.read_text().splitlines() if line.startswith("restart")
    ]
    (folder / "config.yaml").write_text(
        FLINK_SETTINGS.format(folder=folder, rpc_port=free_port(), rest_port=rest_port)
        + "\n".join(restarts)
    )
    job_manager = java(
        "flink",
        "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint",
        *("--configDir", folder),
    )
    task_manager = java(
        "flink", "org.apache.flink.runtime.taskexecutor.TaskManagerRunner", "--configDir", folder
    )
    job_server = java(
        "flink",
        "JobServer",
        *("--flink-master", f"localhost:{rest_port}"),
        *("--job-port", job_port, "--artifact-port", 0, "--expansion-port", -1),
        *("--artifacts-dir", folder / "artifacts"),
    )
    with ExitStack() as stack:
        stack.enter_context(running(job_manager, folder / "jobmanager.log", rest_port))
        stack.enter_context(running(task_manager, folder / "taskmanager.log"))
        environment = os.environ | {"FLINK_CONF_DIR": str(folder)}
        stack.enter_context(running(job_server, folder / "jobs.log", job_port, env=environment))
        yield f"localhost:{job_port}", f"http://localhost:{rest_port}"
