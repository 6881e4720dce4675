"""The peer to beat: first fit in SimPy, tuned. Callbacks and no processes, an indexed search, energy on the fly.

As a command it reads a CSV of submit,duration,cores and prints the energy: simpy_model.py FILE [SERVERS]
"""

import sys
from collections import deque

import simpy


def first_fit_kwh(submit, duration, cores, servers=3000, size=32, idle_w=100.0, peak_w=300.0):
    env = simpy.Environment()
    leaves = 1 << (servers - 1).bit_length()
    tree = [0] * leaves + [size] * servers + [-1] * (leaves - servers)
    for node in range(leaves - 1, 0, -1):
        tree[node] = max(tree[2 * node], tree[2 * node + 1])
    woke, queue, timeout = [0.0] * servers, deque(), env.timeout
    awake_s, arrived, count = 0.0, 0, len(submit)

    def update(node, free):
        tree[node] = free
        while node > 1:
            sibling = tree[node ^ 1]
            if sibling > free:
                free = sibling
            node >>= 1
            if tree[node] == free:
                break
            tree[node] = free

    def start(task):
        need, node = cores[task], 1
        while node < leaves:
            node *= 2
            if tree[node] < need:
                node += 1
        if tree[node] == size:
            woke[node - leaves] = env.now
        update(node, tree[node] - need)
        timeout(duration[task], (node, need)).callbacks.append(finish)

    def finish(event):
        nonlocal awake_s
        node, need = event.value
        update(node, tree[node] + need)
        if tree[node] == size:
            awake_s += env.now - woke[node - leaves]
        while queue and cores[queue[0]] <= tree[1]:
            start(queue.popleft())

    def arrive(_):
        nonlocal arrived
        if queue or cores[arrived] > tree[1]:
            queue.append(arrived)
        else:
            start(arrived)
        arrived += 1
        if arrived < count:
            timeout(max(submit[arrived] - env.now, 0.0)).callbacks.append(arrive)

    timeout(submit[0]).callbacks.append(arrive)
    env.run()
    core_s = sum(map(float.__mul__, duration, map(float, cores)))
    return (idle_w * awake_s + (peak_w - idle_w) * core_s / size) / 3.6e6


if __name__ == "__main__":
    import pandas as pd

    table = pd.read_csv(sys.argv[1], engine="pyarrow")
    print(
        first_fit_kwh(
            *(table[name].tolist() for name in ("submit", "duration", "cores")), *map(int, sys.argv[2:])
        )
    )
