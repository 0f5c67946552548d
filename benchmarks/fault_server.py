"""An OpenAI-compatible server on loopback that misbehaves on purpose. `faults.py` starts it.

The prompt "7" is answered "answer-7", with a log-probability that only that prompt gets. So a verdict's
score shows whose samples it was computed from.
"""

import asyncio
import json
import random
import sys
from collections import Counter

# The chance of each fault, for a request for samples. The answer's own request meets a third as many, and never hangs.
FAULTS = {
    "delay": 0.10,
    "hang": 0.02,
    "429": 0.06,
    "500": 0.04,
    "cut body": 0.04,
    "junk JSON": 0.03,
    "short n": 0.10,
    "null logprobs": 0.03,
}
LONGEST_HANG = 30

chance = random.Random(0)
injected: Counter[str] = Counter()


def logprob_of(number: int) -> float:
    return -(number % 2000 + 1) / 1000


def completion(request: dict, fault: str | None) -> dict:
    number = int(request["messages"][-1]["content"])
    entry = {"token": f"answer-{number}", "logprob": None if fault == "null logprobs" else logprob_of(number)}
    choice = {
        "message": {"role": "assistant", "content": entry["token"]},
        "logprobs": {"content": [entry]} if request.get("logprobs") else None,
        "finish_reason": "stop",
    }
    count = 1 if fault == "short n" else request.get("n", 1)
    return {"id": "1", "model": "toy", "choices": [choice | {"index": index} for index in range(count)]}


def pick_fault(for_samples: bool) -> str | None:
    weights = FAULTS if for_samples else {name: share / 3 for name, share in FAULTS.items() if name != "hang"}
    [fault] = chance.choices([*weights, None], [*weights.values(), 1 - sum(weights.values())])
    injected[fault or "none"] += 1
    return fault


async def reply(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
    """Whether the connection stays open."""
    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    fault, status, body = None, 200, {"data": [{"id": "toy", "owned_by": sys.argv[1]}], "injected": injected}
    if head.startswith("post"):
        request = json.loads(await reader.readexactly(int(head.partition("content-length:")[2].split()[0])))
        fault = pick_fault("n" in request)
        if fault == "hang":
            await asyncio.wait_for(reader.read(), LONGEST_HANG)
            return False
        await asyncio.sleep(chance.uniform(0.02, 0.2) if fault == "delay" else 0)
        status = int(fault) if fault in ("429", "500") else 200
        body = completion(request, fault) if status == 200 else {"error": {"message": "injected"}}
    payload = b'{"choices": [oops' if fault == "junk JSON" else json.dumps(body).encode()
    writer.write(
        f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {len(payload)}\r\n\r\n".encode()
    )
    writer.write(payload[: len(payload) // 2] if fault == "cut body" else payload)
    await writer.drain()
    return fault != "cut body"


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while await reply(reader, writer):
            pass
    except (asyncio.IncompleteReadError, ConnectionError, TimeoutError):
        pass
    finally:
        writer.close()


async def main() -> None:
    async with await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)  # Ends with its parent.


if __name__ == "__main__":
    asyncio.run(main())
