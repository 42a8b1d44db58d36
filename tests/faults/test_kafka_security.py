"""A locked-down broker: TLS, SASL and ACLs, and the name that each refusal gets."""

import logging
import re
import sqlite3
import subprocess
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.protocol.admin import CreateAclsRequest

from streamer.core.errors import ConfigError, UnavailableError, UserError
from streamer.logs.kafka import KafkaLog, KafkaOptions, Sasl, Tls
from streamer.ports.log import Shelf
from tests.servers.base import HOST, free_port, program
from tests.servers.kafka import Kafka
from tests.support.logs import closing, numbered, numbers, position, shelf, values_of, write
from tests.support.waiting import eventually

PASSWORD = "throwaway-secret"
ADMIN = Sasl("PLAIN", "admin", PASSWORD)
LIMITED = Sasl("PLAIN", "limited", PASSWORD)
RESOURCES = {"topic": 2, "group": 3, "transactional id": 5}
OPERATIONS = {"Read": 3, "Write": 4, "Describe": 8, "DescribeConfigs": 10}
PREFIXED, ALLOW = 4, 3


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Self-signed: the broker's, that of a client whom it trusts, and a stranger's."""
    folder = tmp_path_factory.mktemp("certificates")
    for owner in ("broker", "client", "stranger"):
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 -subj /CN={owner}"
        files = f"-addext subjectAltName=IP:{HOST} -out {owner}.crt -keyout {owner}.key"
        lock = "-nodes" if owner == "broker" else f"-passout pass:{PASSWORD}"
        command = [program("openssl"), *f"{request} {files} {lock}".split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "broker.pem").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.crt").read_text()
    )
    return folder


@pytest.fixture(scope="module")
def broker(certificates):
    module = "org.apache.kafka.common.security"
    plain = f'{module}.plain.PlainLoginModule required user_admin="{PASSWORD}" user_limited="{PASSWORD}";'
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin;User:CN=client",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "client.crt",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.secure.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.secure.plain.sasl.jaas.config": plain,
        "listener.name.clear.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.clear.plain.sasl.jaas.config": plain,
    }
    users = []
    for bits in (256, 512):
        scram = f"{module}.scram.ScramLoginModule required;"
        settings[f"listener.name.secure.scram-sha-{bits}.sasl.jaas.config"] = scram
        users += ["--add-scram", f"SCRAM-SHA-{bits}=[name=admin,password={PASSWORD}]"]
    listeners = {"SECURE": "SASL_SSL", "MUTUAL": "SSL", "CLEAR": "SASL_PLAINTEXT"}
    with Kafka(settings, listeners, format_options=users) as broker:
        yield broker


@pytest.fixture
def trust(certificates):
    return Tls(certificates / "broker.crt")


@pytest.fixture
async def open_log(broker, name):
    async with AsyncExitStack() as cleanup:

        def open_log(listener, **options):
            log = KafkaLog(name, KafkaOptions(broker.addresses.get(listener, listener), **options))
            cleanup.push_async_callback(log.close)
            return log

        yield open_log


@pytest.fixture
async def admin(broker):
    async with closing(AIOKafkaAdminClient(bootstrap_servers=broker.address)) as admin:
        await admin.start()
        yield admin


def as_client(trust, owner, password=PASSWORD):
    folder = trust.ca_file.parent
    return replace(
        trust, cert_file=folder / f"{owner}.crt", key_file=folder / f"{owner}.key", key_password=password
    )


async def allow(admin, resource, prefix, *operations):
    for operation in operations:
        acl = (RESOURCES[resource], prefix, PREFIXED, "User:limited", "*", OPERATIONS[operation], ALLOW)
        reply = await admin._send_request(CreateAclsRequest(*acl))
        assert reply.creation_responses[0][0] == 0


async def assert_works(log, topic):
    await write(log, numbered(topic, 0, 20_000), position(b"1"))
    assert await values_of(log, topic) == numbers(0, 20_000)
    assert await shelf(log) == {"orders": b"1"}


async def refusal(call, kind=UserError):
    with pytest.raises(kind) as raised:
        await call
    assert "throwaway" not in str(raised.value)
    return str(raised.value)


async def errors(log, topic):
    return [
        finding.text for finding in await log.check([topic], [topic], ["copy"]) if finding.level == "error"
    ]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
async def test_sasl_over_tls_takes_the_right_password_and_names_a_wrong_one(
    open_log, trust, name, mechanism, caplog
):
    caplog.set_level(logging.DEBUG)
    sasl = replace(ADMIN, mechanism=mechanism)
    await assert_works(open_log("SECURE", tls=trust, sasl=sasl), name)

    wrong = open_log("SECURE", tls=trust, sasl=replace(sasl, password="throwaway-wrong"))

    assert "refused the password of user 'admin'" in await refusal(wrong.topics())
    assert "throwaway" not in caplog.text + repr(sasl)


async def test_a_client_certificate_with_an_encrypted_key_works(open_log, trust, name):
    await assert_works(open_log("MUTUAL", tls=as_client(trust, "client")), name)


async def test_each_certificate_fault_is_named(open_log, broker, trust, certificates):
    async def named(listener, tls, kind=UserError):
        return await refusal(open_log(listener, tls=tls).topics(), kind)

    assert "is not trusted: self" in await named("SECURE", Tls())
    assert "is not trusted: self" in await named("SECURE", Tls(certificates / "stranger.crt"))
    assert "Hostname mismatch" in await named(broker.addresses["SECURE"].replace(HOST, "localhost"), trust)
    assert "client certificate" in await named("MUTUAL", trust)
    assert "client certificate" in await named("MUTUAL", as_client(trust, "stranger"))
    assert "absent.crt" in await named("SECURE", Tls(certificates / "absent.crt"), ConfigError)
    assert "needs its password" in await named("MUTUAL", as_client(trust, "client", None), ConfigError)


async def test_settings_that_do_not_match_the_listener_are_named(open_log, trust):
    for log in (
        open_log("SECURE"),
        open_log("SECURE", tls=trust),
        open_log("CLEAR"),
        open_log("PLAINTEXT", tls=trust),
    ):
        assert "`kafka.tls` and `kafka.sasl`" in await refusal(log.topics(), UnavailableError)
    scram = replace(ADMIN, mechanism="SCRAM-SHA-256")
    assert "not offer SASL SCRAM-SHA-256" in await refusal(open_log("CLEAR", sasl=scram).topics())
    assert "not offer SASL PLAIN" in await refusal(open_log("PLAINTEXT", sasl=ADMIN).topics())


async def test_an_unreachable_broker_is_named_and_passed_over(open_log, broker):
    closed = f"{HOST}:{free_port()}"

    assert f"{closed} is unreachable" in await refusal(open_log(closed).topics(), UnavailableError)
    for _ in range(5):
        assert "absent" not in await open_log(f"{closed}, {broker.address}").topics()


@pytest.mark.parametrize(
    "bootstrap", ["", f"{HOST}:port", f"{HOST}:99999", f"kafka://me:{PASSWORD}@{HOST}:1"]
)
async def test_a_malformed_bootstrap_is_a_config_error(open_log, bootstrap):
    assert "host:port" in await refusal(open_log(bootstrap).topics(), ConfigError)


async def test_a_topic_that_cannot_be_created_is_named(open_log, name):
    assert "249 letters" in await refusal(open_log("PLAINTEXT").ensure_topic("order lines"))
    assert "`kafka.replication`" in await refusal(open_log("PLAINTEXT", replication=3).ensure_topic(name))
    assert f"--create --topic {name}" in await refusal(
        open_log("PLAINTEXT", create_topics=False).ensure_topic(name)
    )


async def test_check_changes_nothing(open_log, admin, name):
    before = set(await admin.list_topics())

    findings = await open_log("PLAINTEXT").check([name], [name, "all.*"], ["copy"])

    assert {finding.level for finding in findings} == {"ok", "needs", "warning"}
    assert set(await admin.list_topics()) == before


async def test_each_missing_acl_is_named_and_those_that_check_lists_are_enough(open_log, admin, name):
    log = open_log("CLEAR", sasl=LIMITED, create_topics=False)
    topic = f"orders-{name}"
    assert len(await errors(log, topic)) == len(Shelf) + 3
    assert f"ACLs do not authorize this user to describe topic '{topic}'" in await refusal(
        log.ensure_topic(topic)
    )
    assert f"topic '{topic}'" in await refusal(anext(log.share_partitions("copy", [topic])))

    await allow(admin, "topic", f"{name}._state.", "Read", "Write", "DescribeConfigs")
    await allow(admin, "topic", topic, "Describe")

    async def lacks_topics():
        return sum("`kafka.create_topics` is false" in error for error in await errors(log, topic))

    await eventually(lacks_topics, len(Shelf) + 1)
    assert f"to create topic '{topic}'" in await refusal(open_log("CLEAR", sasl=LIMITED).ensure_topic(topic))
    compacted = {"cleanup.policy": "compact"}
    state = [NewTopic(f"{name}._state.{its}", 1, 1, topic_configs=compacted) for its in Shelf]
    await admin.create_topics([*state, NewTopic(topic, 2, 1)])
    await eventually(lacks_topics, 0)
    assert f"transactional id '{name}.writer'" in await refusal(log.claim("writer"))
    assert f"group '{name}.copy'" in await refusal(anext(log.share_partitions("copy", [topic])))

    await allow(admin, "transactional id", f"{name}.", "Write")
    await allow(admin, "group", f"{name}.", "Read")
    lacking = f"Kafka's ACLs do not authorize this user for Read, Write on topic '{topic}'."
    await eventually(lambda: errors(log, topic), [lacking])
    assert f"to write to topic '{topic}'" in await refusal(write(log, numbered(topic, 0, 1)))

    await allow(admin, "topic", topic, "Write", "DescribeConfigs")
    await eventually(lambda: errors(log, topic), [lacking.replace(", Write", "")])
    await write(log, numbered(topic, 0, 1))
    assert f"to read topic '{topic}'" in await refusal(values_of(log, topic))

    await allow(admin, "topic", topic, "Read")
    await eventually(lambda: errors(log, topic), [])
    assert await values_of(log, topic) == numbers(0, 1)
    await log.post("report", b"")
    async with aclosing(log.share_partitions("copy", [topic])) as shares:
        progress = dict.fromkeys(await anext(shares), 1)
        await log.record_progress("copy", progress)
    assert await log.group_offsets(f"{name}.copy") == progress


async def test_a_config_copies_a_table_with_only_the_listed_acls(
    broker, admin, certificates, project, sqlite, new_database
):
    name, copy = project.name, await new_database("sqlite")
    await sqlite.execute("CREATE TABLE items (id integer PRIMARY KEY); INSERT INTO items VALUES (7)")
    compacted = {"cleanup.policy": "compact"}
    state = [NewTopic(f"{name}._state.{its}", 1, 1, topic_configs=compacted) for its in Shelf]
    await admin.create_topics([*state, NewTopic(name, 2, 1), NewTopic(f"{name}.dead-letters", 1, 1)])
    await allow(admin, "topic", name, "Read", "Write", "DescribeConfigs")
    await allow(admin, "group", f"{name}.", "Read")
    await allow(admin, "transactional id", f"{name}.", "Write")
    (project.folder / "password").write_text(f"{PASSWORD}\n")
    project.configure(
        kafka={
            "bootstrap": broker.addresses["SECURE"],
            "create_topics": False,
            "tls": {"ca": str(certificates / "broker.crt")},
            "sasl": {"username": "limited", "password": "${file:password}"},
        },
        connections={"shop": sqlite.url, "copy": copy.url},
        pollers={name: {"connection": "shop", "table": "items"}},
        appliers={"copy": {"connection": "copy", "topics": [name]}},
    )
    await eventually(lambda: project.run("check"))

    service = project.start("run")
    await eventually(lambda: copy.rows("SELECT * FROM items"), [(7,)], ignoring=(sqlite3.OperationalError,))
    await service.stop()
    assert not re.search(f'"level":"(warning|error)"|{PASSWORD}', service.output)
