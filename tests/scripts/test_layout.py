"""scripts/layout must fail on each kind of import that it is there to stop."""

import subprocess
from pathlib import Path

import pytest

LAYOUT = Path(__file__).resolve().parents[2] / "scripts" / "layout"
SOUND = {
    "lib.rs": "mod value; mod store; mod engine; mod admin; pub use engine::Engine;",
    "value/mod.rs": "mod item; mod number; pub use item::Item; pub use number::Number;",
    "value/item.rs": "use super::Number; pub struct Item(Number);",
    "value/number.rs": "pub struct Number;",
    "store.rs": "use crate::value::Item; pub struct Record(Item);",
    "engine.rs": "pub struct Engine(crate::store::Record);",
    "admin/mod.rs": "mod api; mod audit;",
    "admin/api.rs": "impl crate::Engine {}",
    "admin/audit.rs": "pub struct Auditor;",
}


def check(folder: Path, changes: dict[str, str]) -> subprocess.CompletedProcess[str]:
    for name, text in (SOUND | changes).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return subprocess.run([LAYOUT, folder], check=False, capture_output=True, text=True)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"value/number.rs": '// See crate::store::Record.\nconst A: &str = "crate::store::Record";'},
        {"value/number.rs": "#[cfg(test)]\nmod tests {\n    use crate::store::Record;\n}\n"},
    ],
    ids=["sound", "comment and string", "unit test"],
)
def test_imports_that_point_up_pass(tmp_path: Path, changes: dict[str, str]) -> None:
    result = check(tmp_path, changes)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("value/number.rs", "use crate::store::Record;", "further down"),
        ("value/number.rs", "use crate::{store::{self, Record}};", "further down"),
        ("value/number.rs", "fn f(_: crate::store::Record) {}", "further down"),
        ("store.rs", "use crate::Engine;", "from engine.rs, which is further down"),
        ("value/number.rs", "use super::Item; pub struct Number(Item);", "in a loop"),
        ("admin/audit.rs", "pub struct Auditor(crate::Engine);", "imports the engine"),
        ("extra.rs", "", "a place in LAYOUT: extra"),
    ],
)
def test_a_wrong_import_fails(tmp_path: Path, file: str, text: str, message: str) -> None:
    result = check(tmp_path, {file: text})
    assert result.returncode == 1
    assert message in result.stdout
