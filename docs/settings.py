"""Prints settings.md from the settings themselves. `make docs` runs it."""

from gmac_dist.analysis.experiments.arms import shown
from gmac_dist.cli.flags import value_hint
from gmac_dist.config import Request
from gmac_dist.config.settings import RESUMABLE, SETTING_GROUPS, Resources
from gmac_dist.selfplay.settings import GAME_GROUPS, GameRequest

INTRODUCTION = """# Settings

<!-- Made by `make docs` from gmac_dist/config. Edit it there. -->

Each setting is a flag (`--target-score 18`), a key in a settings file (`target_score: 18`) and a
keyword in Python (`target_score=18`). Those marked * may change when a run is resumed.

The defaults shown are PPO's. Other algorithms have some of their own, and a run's `config.yaml`
shows the values that it got. Continuous means vectors with continuous actions. Environments with
images or grids use the Atari columns, except that outside Atari their rewards are normalised
rather than clipped."""

COLUMNS = {
    "Vectors": ("cpu", False),
    "Continuous": ("cpu", False),
    "Atari, `cpu`": ("cpu", True),
    "Atari, `gpu`": ("gpu", True),
    "Atari, `paper`": ("paper", True),
}


def row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def print_table(title: str, fields: dict, defaults: dict) -> None:
    print(f"\n## {title}\n")
    print(row("Setting", "Meaning", *defaults))
    print("|---" * (2 + len(defaults)) + "|")
    for name, field in fields.items():
        choices = value_hint(name, field.annotation).split("|")
        listed = f" One of `{'`, `'.join(choices)}`." if len(choices) > 1 else ""
        values = (shown(getattr(each, name)) for each in defaults.values())
        print(row(f"`{name}`{'*' * (name in RESUMABLE)}", field.description + listed, *values))


def main() -> None:
    presets = {
        title: Request.parse({"env": "any", "preset": preset}).resolve(
            "cpu", images=atari, atari=atari, continuous=title == "Continuous"
        )
        for title, (preset, atari) in COLUMNS.items()
    }
    print(INTRODUCTION)
    for group in (*SETTING_GROUPS, Resources):
        defaults = {"Default": Resources()} if group is Resources else presets
        print_table(group.__doc__.capitalize(), group.model_fields, defaults)
    fields = {name: field for group in GAME_GROUPS for name, field in group.model_fields.items()}
    game = GameRequest.parse({"game": "connect_four"}).resolve("connect_four", longest=42)
    print_table("Self-play", fields, {"Connect Four": game})


if __name__ == "__main__":
    main()
