"""Generated Python to LLVM IR, in a hundredth of the time that Numba would take.

The subset is functions of floats, integers and arrays of floats:

    def step(state, t: int, h: float) -> float:     an argument with no annotation is an array
    =  +=  -=  if  while  for ... in range(...)  return
    +  -  *  /  comparisons  and  or  not  a[i]  a[i:]  int()  abs()  math.inf  math.sin() and the like
    calls of the module's functions, and of the kernels that it imports

    constants of the module: numbers, True and False, and tuples of floats, which are arrays to read

A function whose name starts with `_` is inlined, `for k in (1, 2, 3)` is unrolled, and only the live branch
of `if CONSTANT:` is translated.

A name keeps the type of its first value. `and` and `or` evaluate both sides, and a negative index does not
count from the end. What a function writes through one array, it must not reach through another.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from mhdsl.machine.instructions import Kernel
from mhdsl.machine.linking import Module
from mhdsl.machine.loading import target_machine

Value = Any  # llvmlite's, like its types and functions

DOUBLE, INTEGER, BOOLEAN, VOID = ir.DoubleType(), ir.IntType(64), ir.IntType(1), ir.VoidType()
ARRAY = DOUBLE.as_pointer()
# By the text of an annotation. For None, Numba's C functions return a null pointer.
TYPES = {"float": DOUBLE, "int": INTEGER, "Doubles": ARRAY, "Table": ARRAY, "None": ARRAY}
FAST_MATH = ("contract", "reassoc")  # more would assume away the infinities that rejection relies on
ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


def declared(module: Value, name: str, result: Value, arguments: Sequence[Value]) -> Value:
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, arguments), name)


def symbol_of(kernel: Kernel) -> str:
    return f"{kernel.__module__}.{kernel.__name__}"


def translate(statements: Sequence[ast.stmt], kernels: Mapping[str, Kernel]) -> Module:
    """Each definition becomes a C function of its own name. The kernels are left to be linked."""
    module, machine = ir.Module(), target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    definitions = [node for node in statements if isinstance(node, ast.FunctionDef)]
    constants = _constants(module, constants_in(statements))
    functions = {}
    for name, kernel in kernels.items():
        *arguments, result = (TYPES[annotation] for annotation in kernel.__annotations__.values())
        functions[name] = declared(module, symbol_of(kernel), result, arguments)
    functions |= {definition.name: _declare(module, definition) for definition in definitions}
    for definition in definitions:
        _Body(functions[definition.name], functions, constants).write(definition)
    result = llvm.parse_assembly(str(module))
    result.verify()
    return result


def constants_in(statements: Sequence[ast.stmt]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    assignments = ast.Module([node for node in statements if isinstance(node, ast.Assign)], [])
    exec(compile(assignments, "<constants>", "exec"), {"__builtins__": {}}, values)
    return values


def _constants(module: Value, values: dict[str, Any]) -> dict[str, Value]:
    for name, value in values.items():
        if isinstance(value, tuple):
            table = ir.GlobalVariable(module, ir.ArrayType(DOUBLE, len(value)), name)
            table.initializer, table.global_constant = table.value_type(list(map(float, value))), True
            values[name] = table.gep([INTEGER(0), INTEGER(0)])
        else:
            values[name] = _literal(value)
    return values


def _literal(number: float) -> Value:
    return {bool: BOOLEAN, int: INTEGER, float: DOUBLE}[type(number)](number)


def _declare(module: Value, definition: ast.FunctionDef) -> Value:
    arguments = [TYPES[ast.unparse(a.annotation)] if a.annotation else ARRAY for a in definition.args.args]
    returns = ast.unparse(definition.returns) if definition.returns else "None"
    function = declared(module, definition.name, VOID if returns == "None" else TYPES[returns], arguments)
    # Most functions are made to keep the optimiser's work small.
    function.attributes.add("alwaysinline" if definition.name.startswith("_") else "noinline")
    for argument in function.args:
        if argument.type == ARRAY:
            argument.add_attribute("noalias")
    return function


def _unsupported(node: ast.AST) -> NotImplementedError:
    return NotImplementedError(f"cannot translate `{ast.unparse(node)}`")


class _Body:
    """One function. Each variable is a cell on the stack, which LLVM moves to a register."""

    def __init__(
        self, function: Value, functions: Mapping[str, Value], constants: Mapping[str, Value]
    ) -> None:
        self.function, self.functions, self.constants = function, functions, constants
        self.cells: dict[str, Value] = {}
        self.entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())

    def write(self, definition: ast.FunctionDef) -> None:
        first = self.builder.block
        for argument, value in zip(definition.args.args, self.function.args, strict=True):
            self.assign(ast.Name(argument.arg), value)
        self.run(definition.body)
        if not self.builder.block.is_terminated:
            if self.function.function_type.return_type == VOID:
                self.builder.ret_void()
            else:
                self.builder.unreachable()
        self.entry.branch(first)

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([target], value):
                self.assign(target, self.value(value))
            case ast.AugAssign(target, operator, value):
                self.assign(target, self.value(ast.BinOp(target, operator, value)))
            case ast.If(ast.Name(name), body, otherwise) if name in self.constants:
                self.run(body if self.constants[name].constant else otherwise)
            case ast.If(ast.UnaryOp(ast.Not(), test), body, otherwise):
                self.statement(ast.If(test, otherwise, body))
            case ast.If(test, body, otherwise):
                with self.builder.if_else(self.value(test)) as branches:
                    for branch, statements in zip(branches, (body, otherwise), strict=True):
                        with branch:
                            self.run(statements)
            case ast.While(test, body, []):
                self.loop(lambda: self.value(test), body)
            case ast.For(ast.Name() as counter, ast.Call(ast.Name("range"), limits), body, []):
                self.count(counter, limits, body)
            case ast.For(counter, ast.Tuple(values), body, []):
                for value in values:
                    self.run([ast.Assign([counter], value), *body])
            case ast.Return(ast.expr() as value):
                self.builder.ret(self.converted(self.value(value), self.function.function_type.return_type))
            case ast.Expr(ast.Call() as call):
                self.value(call)
            case ast.Pass() | ast.Expr(ast.Constant(str())):
                pass
            case _:
                raise _unsupported(node)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name) and target.id not in self.cells:
            self.cells[target.id] = self.entry.alloca(value.type)
        place = self.place(target)
        self.builder.store(self.converted(value, place.type.pointee), place)

    def place(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                return self.cells[name]
            case ast.Subscript(array, index):
                return self.builder.gep(self.value(array), [self.value(index)], inbounds=True)
        raise _unsupported(node)

    def loop(self, goes_on: Callable[[], Value], body: Sequence[ast.stmt]) -> None:
        start = self.function.append_basic_block()
        self.builder.branch(start)
        self.builder.position_at_end(start)
        with self.builder.if_then(goes_on()):
            self.run(body)
            self.builder.branch(start)

    def count(self, counter: ast.Name, limits: Sequence[ast.expr], body: Sequence[ast.stmt]) -> None:
        """The step must be a constant."""
        bounds = [self.value(limit) for limit in limits[:2]]
        start, stop = bounds if len(bounds) == 2 else (INTEGER(0), *bounds)
        step = ast.literal_eval(limits[2]) if len(limits) == 3 else 1
        self.assign(counter, start)
        self.loop(
            lambda: self.builder.icmp_signed("<" if step > 0 else ">", self.value(counter), stop),
            [*body, ast.AugAssign(counter, ast.Add(), ast.Constant(step))],
        )

    def value(self, node: ast.expr) -> Value:
        builder = self.builder
        match node:
            case ast.Subscript(array, ast.Slice(ast.expr() as start, None, None)):
                return self.place(ast.Subscript(array, start))
            case ast.Name(name) if name in self.constants:
                return self.constants[name]
            case ast.Name() | ast.Subscript():
                return builder.load(self.place(node))
            case ast.Constant(int(number) | float(number)):
                return _literal(number)
            case ast.Attribute(ast.Name("math"), name):
                return DOUBLE(getattr(math, name))
            case ast.BinOp():
                return self.chain(node)
            case ast.UnaryOp(ast.USub(), operand):
                value = self.value(operand)
                return builder.fneg(value, flags=FAST_MATH) if value.type == DOUBLE else builder.neg(value)
            case ast.UnaryOp(ast.Not(), operand):
                return builder.not_(self.value(operand))
            case ast.BoolOp(operator, operands):
                join = builder.and_ if isinstance(operator, ast.And) else builder.or_
                return reduce(join, map(self.value, operands))
            case ast.Compare(first, operators, others):
                values = [self.value(operand) for operand in (first, *others)]
                return reduce(builder.and_, map(self.comparison, operators, values, values[1:]))
            case ast.Call(callee, arguments, []):
                return self.call(callee, [self.value(argument) for argument in arguments])
        raise _unsupported(node)

    def chain(self, node: ast.expr) -> Value:
        """a + b + c + ... nests to the left, deeper than Python can recurse."""
        links = []
        while isinstance(node, ast.BinOp):
            links.append(node)
            node = node.left
        result = self.value(node)
        for link in reversed(links):
            result = self.arithmetic(ARITHMETIC[type(link.op)], result, self.value(link.right))
        return result

    def arithmetic(self, name: str, left: Value, right: Value) -> Value:
        if left.type == right.type == INTEGER and name != "div":
            return getattr(self.builder, name)(left, right, flags=["nsw"])
        left, right = self.converted(left, DOUBLE), self.converted(right, DOUBLE)
        return getattr(self.builder, "f" + name)(left, right, flags=FAST_MATH)

    def comparison(self, operator: ast.cmpop, left: Value, right: Value) -> Value:
        sign = COMPARISONS[type(operator)]
        if left.type == right.type == INTEGER:
            return self.builder.icmp_signed(sign, left, right)
        compare = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered  # as NaN needs
        return compare(sign, self.converted(left, DOUBLE), self.converted(right, DOUBLE))

    def call(self, callee: ast.expr, values: Sequence[Value]) -> Value:
        match callee:
            case ast.Name("int"):
                return self.builder.fptosi(values[0], INTEGER) if values[0].type == DOUBLE else values[0]
            case ast.Name("abs"):
                function = self.from_libm("fabs", 1)
            case ast.Attribute(ast.Name("math"), name):
                function = self.from_libm(name, len(values))
            case ast.Name(name):
                function = self.functions[name]
            case _:
                raise _unsupported(callee)
        wanted = zip(values, function.function_type.args, strict=True)
        return self.builder.call(function, [self.converted(value, kind) for value, kind in wanted])

    def from_libm(self, name: str, count: int) -> Value:
        function = declared(self.function.module, name, DOUBLE, [DOUBLE] * count)
        function.attributes.add("readnone")  # nothing reads `errno`, so calls may be moved and merged
        return function

    def converted(self, value: Value, kind: Value) -> Value:
        """An integer serves as a float. llvmlite refuses any other mismatch."""
        return self.builder.sitofp(value, DOUBLE) if kind == DOUBLE and value.type == INTEGER else value
