"""The public surface as plain data. After a release, `python -m support.surface` prints the next list to pin."""

import dataclasses
import enum
import inspect
import json

import typer

import emwem
from emwem import learning, online
from emwem.cli import app

REQUIRED = "(required)"


def _default(value):
    if value is inspect.Parameter.empty:
        return REQUIRED
    value = value.value if isinstance(value, enum.Enum) else value
    plain = value is None or isinstance(value, bool | int | float | str | tuple)
    return repr(value) if plain else "(an object)"


def _arguments(function):
    """For each argument: its position, or else how it is passed; and its default."""
    try:
        parameters = [each for name, each in inspect.signature(function).parameters.items() if name != "self"]
    except ValueError:  # An exception's constructor is built in.
        return {}
    return {
        each.name: [at if each.kind <= each.POSITIONAL_OR_KEYWORD else each.kind.name, _default(each.default)]
        for at, each in enumerate(parameters)
    }


def _members(kind, made_by_users=True):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("emwem")]
    names = {name for base in ours for name in (*vars(base), *vars(base).get("__annotations__", ()))}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    protocols = {"__call__", "__enter__", "__exit__", "__iter__", "__len__", "__getitem__"}
    # A pydantic model's own signature changes once it has been used.
    found = {"": _arguments(kind.__init__ if kind is emwem.Schema else kind)} if made_by_users else {}
    for name in sorted(names):
        if (not name.startswith(("_", "model_", "set_")) or name in protocols) and name != "Config":
            member = getattr(kind, name, None)
            found[f".{name}"] = _arguments(member) if inspect.isroutine(member) and callable(member) else {}
    return found


def library():
    found = {}
    for module in (emwem, online, learning):
        for name in sorted({*module.__all__, *["PrivateBoostingClassifier"] * (module is learning)}):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing) and thing.__module__.startswith("emwem"):
                members = _members(thing, made_by_users=name not in ("Release", "Classifier"))
                found |= {path + member: arguments for member, arguments in members.items()}
            else:
                found[path] = _arguments(thing) if inspect.isfunction(thing) else {}
    for maker, name in ((emwem.live, "Session"), (emwem.compare, "Comparison")):
        members = _members(maker.__globals__[name], made_by_users=False)
        found |= {f"emwem.{maker.__name__}(){member}": arguments for member, arguments in members.items()}
    return found


def commands(command=None, path="emwem"):
    command = command or typer.main.get_command(app)
    positional = [each for each in command.params if each.param_type_name == "argument"]
    found = {path: {}}
    for each in command.params:
        default = REQUIRED if each.required else _default(each.default)
        if each in positional:
            found[path][f"argument {positional.index(each) + 1}"] = [each.nargs, default]
        else:
            found[path] |= {flag: ["flag" if each.is_flag else each.nargs, default] for flag in each.opts}
        for choice in type(each.default) if isinstance(each.default, enum.Enum) else ():
            found[f"{path} {each.opts[0]} {choice.value}"] = {}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def breaks(released, current):
    """What would stop a program that was written against `released`."""
    found = [f"{name} is gone" for name in released if name not in current]
    for name in released.keys() & current.keys():
        before, after = released[name], current[name]
        # What had to be given may gain a default, as no working program left it out.
        relaxed = {key for key in before.keys() & after.keys() if before[key] == [after[key][0], REQUIRED]}
        found += [
            f"{name}: {key} changed or is gone" for key in before.keys() - relaxed if after.get(key) != before[key]
        ]
        required = [key for key, (how, default) in after.items() if default == REQUIRED and "VAR" not in str(how)]
        found += [f"{name}: {key} is new and required" for key in required if key not in before]
    return sorted(found)


if __name__ == "__main__":
    entries = (f" {json.dumps(name)}: {json.dumps(each)}" for name, each in (library() | commands()).items())
    print("{\n" + ",\n".join(entries) + "\n}")
