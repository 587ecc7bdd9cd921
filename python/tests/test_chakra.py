"""`skewbench export --format chakra`, read by MLCommons' own reader and run by ASTRA-sim's rules."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pytest
from chakra.schema.protobuf import et_def_pb2 as schema
from chakra.src.third_party.utils.protolib import decodeMessage
from conftest import command

JOBS = [
    "dp --ranks 3 --zero 1 --cp 3 --seq-len 96",
    "fsdp --ranks 4 --shard 2",
    "hybrid_2d --ranks 6 --pp 3 --schedule interleaved --zero 1",
    "hybrid_3d --ranks 8 --like megatron --microbatches 4",
    "hybrid_3d_moe --ranks 4 --schedule dualpipev --batch-size 4",
    "hybrid_3d_moe --ranks 8 --ep 4 --pp 2 --microbatches 2 --imbalance 2",
]


def read_nodes(path: Path) -> list[dict[str, Any]]:
    """Each node's fields and attributes."""
    nodes, metadata, node = [], schema.GlobalMetadata(), schema.Node()
    with path.open("rb") as file:
        assert decodeMessage(file, metadata)
        assert metadata.version == "1.0.0"
        while decodeMessage(file, node):
            fields = {"id": node.id, "type": node.type, "after": set(node.data_deps), "micros": node.duration_micros}
            nodes.append(fields | {one.name: getattr(one, one.WhichOneof("value")) for one in node.attr})
        assert file.tell() == path.stat().st_size
    assert len({node["id"] for node in nodes}) == len(nodes)
    assert all(node["is_cpu_op"] is False for node in nodes)
    return nodes


def exported_ops(nodes: list[dict[str, Any]], groups: dict[str, list[int]]) -> list[tuple[str, list[int], int]]:
    """The kind, the members and the whole array of each. A message's members are its sender and its receiver."""
    ops = []
    for node in nodes:
        if node["type"] == schema.COMM_COLL_NODE:
            kind, members = schema.CollectiveCommType.Name(node["comm_type"]).lower(), groups[node["pg_name"]]
            ops.append((kind, members, node["comm_size"] * (len(members) if kind == "all_gather" else 1)))
        elif node["type"] != schema.COMP_NODE:
            kind = {schema.COMM_SEND_NODE: "send", schema.COMM_RECV_NODE: "recv"}[node["type"]]
            ops.append((kind, [node["comm_src"], node["comm_dst"]], node["comm_size"]))
    return ops


def planned_ops(plan: dict[str, Any]) -> list[tuple[str, list[int], int]]:
    ops, rank = [], plan["rank"]
    for op in plan["ops"]:
        if "send_bytes" in op:
            shares = list(zip(op["ranks"], op["send_bytes"], op["recv_bytes"], strict=True))
            own = op["ranks"].index(rank)
            for peer, sent, received in shares[own + 1 :] + shares[:own]:
                ops += [one for one in [("send", [rank, peer], sent), ("recv", [peer, rank], received)] if one[2]]
        elif "peer" in op:
            ops.append((op["op"], [rank, op["peer"]] if op["op"] == "send" else [op["peer"], rank], op["bytes"]))
        elif op["op"] != "compute":
            ops.append((op["op"], op["ranks"], op["bytes"]))
    return ops


def run_as_astra_sim(ranks: list[list[dict[str, Any]]], groups: dict[str, list[int]]) -> int:
    """The microseconds that a step takes with free messages. A rank issues any node that is ready, but holds one
    collective or send at a time, until all its partners have issued the same. So a send waits for its receive."""
    ends: list[dict[int, int]] = [{} for _ in ranks]
    unissued, held = [list(nodes) for nodes in ranks], dict[int, int]()
    arrivals, counts = defaultdict(list), Counter[tuple[int, str]]()
    while any(unissued):
        left = sum(map(len, unissued))
        for rank, nodes in enumerate(unissued):
            # Neighbours choose in opposite orders, since ASTRA-sim's choice depends on when nodes become ready.
            for node in [node for node in nodes if node["after"] <= ends[rank].keys()][:: 1 if rank % 2 else -1]:
                if node["type"] in (schema.COMM_COLL_NODE, schema.COMM_SEND_NODE):
                    if rank in held and held[rank] not in ends[rank]:
                        continue
                    held[rank] = node["id"]
                nodes.remove(node)
                key: tuple[object, int] = (rank, node["id"])
                members = [rank]
                if "pg_name" in node:
                    counts[rank, node["pg_name"]] += 1
                    key, members = (node["pg_name"], counts[rank, node["pg_name"]]), groups[node["pg_name"]]
                elif "comm_tag" in node:
                    members = [node["comm_src"], node["comm_dst"]]
                    key = ((node["comm_src"], node["comm_dst"]), node["comm_tag"])
                start = max((ends[rank][earlier] for earlier in node["after"]), default=0)
                arrivals[key].append((rank, node, start))
                if sorted(rank for rank, _, _ in arrivals[key]) == sorted(members):
                    arrived = arrivals.pop(key)
                    assert len({(one.get("comm_type"), one.get("comm_size")) for _, one, _ in arrived}) == 1
                    for member, one, _ in arrived:
                        ends[member][one["id"]] = max(start for _, _, start in arrived) + one["micros"]
        assert sum(map(len, unissued)) < left, "a cycle or a deadlock"
    assert not arrivals
    return max(end for rank in ends for end in rank.values())


def check_export(source: Path, job: list[str], folder: Path) -> None:
    """`job` is what `plan` and `simulate` take for the same programs."""
    prefix, groups_file = command("export", source, "--format", "chakra", "-o", folder / "out").splitlines()
    groups = json.loads(Path(groups_file).read_text())
    assert all(int(name) > 0 for name in groups)
    ranks = []
    for rank in range(json.loads(command("plan", *job, "--json"))["world_size"]):
        plan = json.loads(command("plan", *job, "--rank", str(rank), "--json"))
        ranks.append(read_nodes(Path(f"{prefix}.{rank}.et")))
        assert exported_ops(ranks[-1], groups) == planned_ops(plan) != []
        assert abs(1000 * sum(node["micros"] for node in ranks[-1]) - plan["compute_ns"]) <= 500
    command("simulate", *job, "--network", "ideal", "--runs", "1", "--no-trace", "--out", folder / "ideal")
    ideal = json.loads((folder / "ideal/summary.json").read_text())["iteration_ns"][0]
    assert 1000 * run_as_astra_sim(ranks, groups) == pytest.approx(ideal, rel=0.001)


@pytest.mark.parametrize("job", JOBS)
def test_a_plan_keeps_its_operations_and_its_waits(job: str, tmp_path: Path) -> None:
    words = [*job.split(), "--forward-ms", "1000"]
    command("plan", *words, "--save", tmp_path / "job.plan")
    check_export(tmp_path / "job.plan", words, tmp_path)


def test_a_run_gives_its_typical_step(pipeline: Path, tmp_path: Path) -> None:
    check_export(pipeline, ["replay", "--profile", str(pipeline)], tmp_path)
