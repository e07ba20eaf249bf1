"""Random kernels give the answer that Python gives for the same text, with NumPy arrays as the vectors."""

import random
from types import SimpleNamespace

import fieldnote as ti
import numpy as np

PLAIN = SimpleNamespace(
    kernel=lambda function: function,
    func=lambda function: function,
    static=lambda value: value,
    Vector=np.array,
    types=SimpleNamespace(ndarray=object),
    i32=int,
)


class Writer:
    """Writes statements whose integers stay small. Each iteration touches only its own row of `a` and `b`."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.fresh = 0

    def choose(self, *options):
        return self.rng.choice(options)()

    def index(self, names, size):
        return self.choose(lambda: str(self.rng.randrange(size)), lambda: f"{self.number(names, 1)} % {size}")

    def place(self, names):
        return self.choose(
            lambda: self.rng.choice("xyz"),
            lambda: self.rng.choice("xyz"),
            lambda: f"{self.rng.choice('uv')}[{self.index(names, 3)}]",
            lambda: f"{self.rng.choice('ab')}[i, {self.index(names, 4)}]",
        )

    def condition(self, names, depth):
        def comparison():
            terms = [self.number(names, depth) for _ in range(self.rng.choice([2, 2, 3]))]
            return terms[0] + "".join(f" {self.rng.choice(['<', '<=', '>', '==', '!='])} {term}" for term in terms[1:])

        if depth == 0:
            return comparison()
        return self.choose(
            comparison,
            comparison,
            lambda: f"not ({self.condition(names, depth - 1)})",
            lambda: f" {self.rng.choice(['and', 'or'])} ".join(self.condition(names, depth - 1) for _ in range(2)),
        )

    def number(self, names, depth):
        if depth == 0 or self.rng.random() < 0.3:
            return self.choose(lambda: f"({self.rng.randint(-4, 9)})", lambda: self.rng.choice(names))
        left, right, divisor = self.number(names, depth - 1), self.number(names, depth - 1), self.rng.choice(names)
        return self.choose(
            lambda: self.place(names),
            lambda: self.place(names),
            lambda: f"({left} {self.rng.choice('+-&|^')} {right})",
            lambda: f"({left} * {right} % 101)",
            lambda: f"({left} {self.rng.choice(['//', '%'])} {divisor} if {divisor} != 0 else 3)",
            lambda: f"{self.rng.choice(['min', 'max'])}({left}, {right})",
            lambda: f"abs({left})",
            lambda: f"({left} if {self.condition(names, depth - 1)} else {right})",
            lambda: f"({self.vector(names, depth - 1)}).{self.rng.choice(['sum', 'min', 'max'])}()",
            lambda: f"search({left}, {self.vector(names, depth - 1)})",
            lambda: f"take({self.rng.choice('ab')}, i, {self.index(names, 4)})",
        )

    def vector(self, names, depth):
        return self.choose(
            lambda: f"{self.rng.choice('uv')} + 0",
            lambda: f"ti.Vector([{', '.join(self.number(names, depth) for _ in range(3))}])",
            lambda: f"ti.Vector([u[(c + 1) % 3] - v[c] for c in ti.static(range(3))]) + {self.number(names, 0)}",
        )

    def block(self, names, depth, in_loop):
        lines = [line for _ in range(self.rng.randint(1, 4)) for line in self.statement(names, depth, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, names, depth, in_loop):
        def assign():
            targets = [self.place(names) for _ in range(self.rng.choice([1, 1, 2, 3]))]
            return [f"{', '.join(targets)} = {', '.join(f'{self.number(names, 2)} % 50' for _ in targets)}"]

        def swap():
            first, second = self.place(["i", "k"]), self.rng.choice("xyz")
            return [f"{first}, {second} = {second}, {first}"]

        def branch():
            lines = []
            for head in ["if", "elif", "else"][: self.rng.randint(1, 3)]:
                lines += ["else:" if head == "else" else f"{head} {self.condition(names, 1)}:"]
                lines += self.block(names, depth - 1, in_loop)
            return lines

        def loop():
            self.fresh += 1
            name, bound = f"n{self.fresh}", f"{self.number(names, 1)} % 5"
            head, is_static = self.choose(
                lambda: ([f"for {name} in range({bound}):"], False),
                lambda: ([f"for {name} in range({bound}, {self.rng.choice(['-2, -2', '7, 3'])}):"], False),
                lambda: ([f"{name} = 0", f"while {name} < {bound}:", f"    {name} += 1"], False),
                lambda: ([f"for {name} in ti.static(range(2)):"], True),
            )
            return head + self.block([*names, name], depth - 1, not is_static)

        options = [
            assign,
            assign,
            swap,
            # Being atomic, `+=` reads its target last, so its right side must not change that.
            lambda: [f"change = {self.number(names, 2)} % 7", f"{self.place(names)} {self.rng.choice('+-^')}= change"],
            lambda: [f"{self.rng.choice('uv')} = ({self.vector(names, 1)}) % 50"],
        ]
        options += [branch, loop] * (depth > 0)
        options += [
            lambda: [f"if {self.condition(names, 1)}:", f"    {self.rng.choice(['break', 'continue'])}"]
        ] * in_loop
        return self.choose(*options)

    def program(self):
        body = "\n    ".join(
            line for _ in range(2) for line in self.block(["i", "k", "x", "y", "z", "GLOBAL"], 2, False)
        )
        return f"""
GLOBAL = {self.rng.randint(-3, 3)}

@ti.func
def search(wanted, items):
    found = -1
    for position in range(3):
        if items[position] > wanted:
            found = position
            break
    return found

@ti.func
def take(table: ti.types.ndarray(), row, column):
    table[row, column] = (table[row, column] + 1) % 50
    return table[row, column]

@ti.kernel
def main(a: ti.types.ndarray(), b: ti.types.ndarray(), k: ti.i32) -> ti.i32:
    total = 0
    for i in range(a.shape[0]):
        x, y, z = i, k, a[i, 0]
        u, v = ti.Vector([1, i, 3]), ti.Vector([b[i, 1], k, -2])
    {body}
        total += x + 3 * y + 5 * z + u.dot(v)
    return total
"""


def outcome(main, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-9, 30, (2, rng.choice([0, 1, 7, 8, 37]), 4), dtype=np.int32)
    total = main(a, [b, a, a[:, ::-1]][seed % 3], int(rng.integers(-5, 9)))
    return total, a.tolist(), b.tolist()


def test_random_kernels_agree_with_python(arch, seeds, run_cell):
    for seed in seeds(40 if arch.name == "cpu" else 6):
        source = Writer(seed).program()
        expected, found = (outcome(run_cell(source, {"ti": engine})["main"], seed) for engine in (PLAIN, ti))
        assert found == expected, f"seed {seed}:\n{source}"
