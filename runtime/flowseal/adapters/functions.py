"""Offers Python functions as tools.

The protocol runs on a thread of its own. Plain functions run on the main thread, which imported
them, so they may use signals, `asyncio.run` and objects that are tied to a thread.
"""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import inspect
import io
import json
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any

from .channel import Channel, text_result
from .checking import JsonObject, ToolError
from .serving import Tool, ToolServer
from .shapes import Shape, Shapes, fields_of, to_json

_DOCUMENTED = r"(?m)^(?::param (?:\S+ )?{0}|( +){0}(?: \(.*?\))?):[ ]+(.+(?:\n(?(1)\1) +\S.*)*)"


def main(*entries: JsonObject) -> None:
    channel = Channel()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    main_thread = _MainThread()
    tools = [_tool(entry["name"], _load(entry), main_thread) for entry in entries]

    def serve() -> None:
        try:
            asyncio.run(channel.serve(ToolServer(tools, main_thread.reached).answer))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    threading.Thread(target=serve, daemon=True).start()
    main_thread.work()


class _MainThread:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()

    def work(self) -> None:
        while True:
            job, outcome = self._jobs.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(job())
                except BaseException as error:
                    outcome.set_exception(_as_tool_error(error))

    async def run(self, job: Callable[[], Any]) -> Any:
        """A job that has begun cannot be cancelled, so it is awaited all the same."""
        outcome: Future[Any] = Future()
        self._jobs.put((job, outcome))
        awaited = asyncio.wrap_future(outcome)
        try:
            return await asyncio.shield(awaited)
        except asyncio.CancelledError:
            if outcome.cancel():
                raise
            return await awaited

    async def reached(self) -> None:
        await self.run(lambda: None)


def _load(entry: JsonObject) -> Callable[..., Any]:
    source, name = entry.get("file") or entry["module"], entry["name"]
    try:
        module = _import_file(Path(source)) if "file" in entry else importlib.import_module(source)
    except ModuleNotFoundError as error:
        sys.exit(
            f"Importing {source} failed: {error}. Name an interpreter that has it with `python`, "
            "or list its folder under `program`."
        )
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        sys.exit(f"{source} has no function {name}. Correct `functions` in the policy.")
    return function


def _import_file(file: Path) -> ModuleType:
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(file):
            return module
    if root != file.parent:
        parts = file.relative_to(root).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = file.stem
    while name in sys.modules:
        name += "_"
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _tool(name: str, function: Callable[..., Any], main_thread: _MainThread) -> Tool:
    try:
        signature = inspect.signature(function)
    except ValueError:
        sys.exit(f"{name} does not say what arguments it takes. Wrap it in a function that does.")
    shapes = Shapes(getattr(inspect.unwrap(function), "__globals__", {}))
    shape = shapes.of_fields(fields_of(signature))
    description = inspect.getdoc(function) or ""
    for argument, schema in shape.schema["properties"].items():
        if found := re.search(_DOCUMENTED.format(argument), description):
            schema.setdefault("description", " ".join(found[2].split()))
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            shape.schema["additionalProperties"] = shapes.of(parameter.annotation).schema
    if shapes.definitions:
        shape.schema["$defs"] = shapes.definitions

    async def run(arguments: JsonObject) -> JsonObject:
        call = _bound(function, signature, shape, arguments)
        try:
            if inspect.iscoroutinefunction(function):
                value = call()
            else:
                value = await main_thread.run(lambda: _gathered(call()))
            if inspect.isawaitable(value):
                value = await value
            return _result([item async for item in value] if inspect.isasyncgen(value) else value)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            raise _as_tool_error(error) from None

    return Tool(name, description, shape.schema, run)


def _bound(
    function: Callable[..., Any], signature: inspect.Signature, shape: Shape, arguments: JsonObject
) -> Callable[[], Any]:
    named = {}
    for name, value in arguments.items():
        try:
            named.update(shape.convert({name: value}))
        except Exception as error:
            raise ToolError(f"`{name}` is not valid: {error}") from None
    by_position = (one for one in signature.parameters.values() if one.kind is one.POSITIONAL_ONLY)
    positional = [named.pop(one.name, one.default) for one in by_position]
    return partial(function, *positional, **named)


def _gathered(value: Any) -> Any:
    return list(value) if inspect.isgenerator(value) else value


def _result(value: Any) -> JsonObject:
    plain = to_json(value)
    if isinstance(plain, str):
        return text_result(plain)
    result = text_result(json.dumps(plain, ensure_ascii=False))
    return result | {"structuredContent": plain} if isinstance(plain, dict) else result


def _as_tool_error(error: BaseException) -> ToolError:
    if isinstance(error, ToolError):
        return error
    traceback.print_exception(type(error), error, error.__traceback__)
    return ToolError(f"{type(error).__name__}: {error}".removesuffix(": "))
