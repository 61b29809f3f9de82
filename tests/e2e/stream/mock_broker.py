"""librdkafka's mock cluster, behind a front that plays the parts of a broker that the mock lacks.

The front advertises any address, ends TLS, checks SASL, finds offsets by time, lists aborted
transactions, and hides partitions until they are "added". It needs only the standard library, so
that it can run in a pod.

    python3 mock_broker.py LIBRDKAFKA

Each line of stdin is a JSON list, a method of `Broker` and its arguments, and gets a line in reply.
"""

import ctypes
import hashlib
import hmac
import json
import os
import re
import socket
import ssl
import struct
import sys
import tempfile
import threading
from base64 import b64decode, b64encode
from contextlib import suppress

FETCH, LIST_OFFSETS, METADATA, FIND_COORDINATOR = 1, 2, 3, 10
SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
SASL_FAILED = 58
# The size of a partition with one replica, in a Metadata reply.
PARTITION_BYTES = 26
READ_COMMITTED = 1
# In a Fetch reply: no aborted transactions, no preferred replica, and the length of one batch.
BEFORE_BATCH = re.compile(rb"\x01\xff{4}[\x80-\xff]*[\x02-\x7f]")


def compact(text):
    return bytes([len(text) + 1]) + text.encode()


def classic(text):
    return struct.pack(">h", len(text)) + text.encode()


def read_frame(stream):
    (size,) = struct.unpack(">i", stream.read(4))
    return stream.read(size)


def framed(data):
    return struct.pack(">i", len(data)) + data


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return (crc ^ 0xFFFFFFFF).to_bytes(4)


def plain(user, password):
    """A SASL exchange: it is sent each message and yields the reply, or None to refuse."""
    message = yield
    yield b"" if message.decode().split("\0")[1:] == [user, password] else None


def scram(user, password):
    first = (yield).decode().split(",", 2)[2]
    fields, salt = dict(field.split("=", 1) for field in first.split(",")), os.urandom(16)
    challenge = f"r={fields['r']}{os.urandom(8).hex()},s={b64encode(salt).decode()},i=4096"
    final, proof = (yield challenge.encode()).decode().split(",p=")
    salted = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, 4096)
    client, server = (hmac.digest(salted, key, "sha512") for key in [b"Client Key", b"Server Key"])
    said = f"{first},{challenge},{final}".encode()
    signature = hmac.digest(hashlib.sha512(client).digest(), said, "sha512")
    key = bytes(a ^ b for a, b in zip(b64decode(proof), signature, strict=True))
    known = (fields["n"], key) == (user, client)
    yield b"v=" + b64encode(hmac.digest(server, said, "sha512")) if known else None


MECHANISMS = {"PLAIN": plain, "SCRAM-SHA-512": scram}


class Broker:
    def __init__(self, library):
        self.library = ctypes.CDLL(library)
        for name in ["new", "mock_cluster_new"]:
            getattr(self.library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        owner = self.library.rd_kafka_new(0, None, ctypes.create_string_buffer(512), 512)
        cluster = self.library.rd_kafka_mock_cluster_new(ctypes.c_void_p(owner), 1)
        self.cluster = ctypes.c_void_p(cluster)
        address = self.library.rd_kafka_mock_cluster_bootstraps(self.cluster)
        self.port = int(address.split(b":")[1])
        self.shown, self.times, self.aborted, self.cut_off = {}, {}, set(), False

    def call(self, name, topic, *numbers):
        function = getattr(self.library, f"rd_kafka_mock_{name}")
        assert function(self.cluster, topic.encode(), *map(ctypes.c_int64, numbers)) == 0, name

    def create(self, topic, partitions):
        self.show(topic, partitions)
        self.call("topic_create", topic, 8, 1)

    def show(self, topic, partitions):
        self.shown[topic] = partitions

    def note(self, topic, records, aborted):
        """Hears of what was produced. Aborted offsets are taken to be so in every partition."""
        for partition, offset, time in records:
            self.times.setdefault((topic, partition), []).append((offset, time))
            self.aborted |= {offset} if aborted else set()

    def cut(self, cut_off):
        """Hangs up on the job's clients, or stops doing so."""
        self.cut_off = cut_off

    def listen(self, host, options):
        """Gives the port. `options` may have `advertise` (a port), `tls`, `clientCa` and `sasl`."""
        server, context = socket.create_server((host, 0)), None
        if "tls" in options:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile("w") as file:
                print(options["tls"], file=file, flush=True)
                context.load_cert_chain(file.name)
            if "clientCa" in options:
                context.load_verify_locations(cadata=options["clientCa"])
                context.verify_mode = ssl.CERT_REQUIRED
        port = server.getsockname()[1]

        def serve(client):
            with suppress(OSError, struct.error), client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with context.wrap_socket(client, server_side=True) if context else client as safe:
                    self.relay(safe, host, options.get("advertise", port), options)

        def accept():
            while True:
                threading.Thread(target=serve, args=server.accept()[:1], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return port

    def relay(self, client, host, port, options):
        account, exchange, admitted = options.get("sasl"), None, "sasl" not in options
        with (
            socket.create_connection(("127.0.0.1", self.port)) as mock,
            client.makefile("rb") as requests,
            mock.makefile("rb") as replies,
        ):
            while request := read_frame(requests):
                api, _, _, name_size = struct.unpack_from(">hhih", request)
                name, body = request[10 : 10 + name_size], request[10 + name_size :]
                if self.cut_off and name == b"slatemill":
                    return
                if api == SASL_HANDSHAKE:
                    exchange = MECHANISMS[body[2:].decode()](*account)
                    next(exchange)
                    reply = request[4:8] + struct.pack(">hi", 0, 1) + body
                elif api == SASL_AUTHENTICATE:
                    answer = exchange.send(body[4:])
                    admitted = answer is not None and answer[:2] != b"r="
                    # Tactless on purpose: nothing of this may reach a log.
                    words = classic("" if answer is not None else f"no login for {body[4:]}")
                    error = struct.pack(">h", SASL_FAILED * (answer is None))
                    reply = request[4:8] + error + words + framed(answer or b"") + bytes(8)
                elif admitted or api == API_VERSIONS:
                    mock.sendall(framed(request))
                    reply = self.mend(api, body, read_frame(replies), host, port)
                else:
                    return
                client.sendall(framed(reply))

    def mend(self, api, body, reply, host, port):
        """Offsets are those of the versions on which librdkafka and its mock agree."""
        if api == FETCH and body[13] == READ_COMMITTED and (found := BEFORE_BATCH.search(reply)):
            batch = reply[found.end() :]
            if batch[17:21] == bytes(4):
                # The mock leaves out the checksum of a transaction's marker.
                checksum = crc32c(batch[21 : 12 + int.from_bytes(batch[8:12])])
                reply = reply[: found.end()] + batch[:17] + checksum + batch[21:]
            if int.from_bytes(batch[:8]) in self.aborted:
                listed = b"\x02" + batch[43:51] + batch[:8] + b"\0"
                reply = reply[: found.start()] + listed + reply[found.start() + 1 :]
        if api == API_VERSIONS and reply[4:6] == bytes(2):
            count = struct.pack(">i", struct.unpack_from(">i", reply, 6)[0] + 2)
            more = struct.pack(">6h", SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 1)
            reply = reply[:6] + count + more + reply[10:]
        if api in (METADATA, FIND_COORDINATOR):
            for string in [compact, classic]:
                own = string("127.0.0.1") + struct.pack(">i", self.port)
                reply = reply.replace(own, string(host) + struct.pack(">i", port))
        if api == METADATA:
            for topic, shown in list(self.shown.items()):
                before, name, rest = reply.partition(compact(topic))
                if name and rest[17] > 1:
                    kept = rest[18 : 18 + shown * PARTITION_BYTES]
                    after = rest[18 + (rest[17] - 1) * PARTITION_BYTES :]
                    reply = before + name + rest[:17] + bytes([shown + 1]) + kept + after
        if api == LIST_OFFSETS:
            reply, name_size = bytearray(reply), body[7]
            for index in range(body[7 + name_size] - 1):
                partition, _, time = struct.unpack_from(">iiq", body, 8 + name_size + 17 * index)
                times = self.times.get((body[8 : 7 + name_size].decode(), partition), [])
                later = [offset for offset, at in times if at >= time]
                if time >= 0 and later:
                    struct.pack_into(">q", reply, 25 + name_size + 27 * index, later[0])
        return reply


if __name__ == "__main__":
    broker = Broker(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(broker, method)(*arguments)), flush=True)
