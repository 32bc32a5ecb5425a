#!/usr/bin/env python3
"""Shows, on small crates, that layers.py finds each kind of cycle, and that unsafe_modules.py can fail."""

import tempfile
import unittest
from pathlib import Path

from layers import cycles
from rust_modules import read_crate
from unsafe_modules import problems

TWO = "mod a; mod b; pub use a::A; pub use b::B;"
B_USES_A = "pub struct B(crate::A);"


def check(**files: str) -> str:
    """The report on a crate of these files. `a__b` is a/b.rs."""
    with tempfile.TemporaryDirectory() as directory:
        for name, source in files.items():
            file = Path(directory, name.replace("__", "/") + ".rs")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source)
        return "\n".join(cycles(read_crate("demo", Path(directory, "lib.rs")))).replace(directory + "/", "")


class Layers(unittest.TestCase):
    def test_a_cycle_is_printed_with_the_places_of_its_edges(self) -> None:
        self.assertEqual(
            check(lib=TWO, a="pub struct A;\nuse crate::B;", b=B_USES_A).splitlines(),
            ["demo: a cycle of 2 modules: a, b", "    a -> b  a.rs:2: crate::B", "    b -> a  b.rs:1: crate::A"],
        )

    def test_every_way_to_name_an_item_is_a_use(self) -> None:
        for use in [
            "use super::b::B;",
            "use crate::{b::{self, B as C}};",
            "use crate::b as c; fn f() { c::B::new(); }",
            "use self::super::*; fn f(_: B) {}",
            "pub use crate::b::B;",
            "impl crate::B { fn f() {} }",
            "fn f<'a>(_: &'a u8, _: *const crate::B) -> char { '\"' }",
            "macro_rules! m { () => { $crate::B } }",
            "mod inner { use super::super::B; }",
            "#[cfg(not(test))] use crate::B;",
        ]:
            with self.subTest(use):
                self.assertIn("a -> b", check(lib=TWO, a=f"pub struct A; {use}", b=B_USES_A))

    def test_comments_strings_and_tests_are_no_use(self) -> None:
        for text in [
            "/// [`crate::B`]",
            'const S: &str = r#"" crate::B"#;',
            "#[cfg(test)] mod tests { use crate::B; }",
            "#[cfg(all(test, not(loom)))] mod tests;",
            "use other::B; fn f(b: B) { b.B }",
        ]:
            with self.subTest(text):
                self.assertEqual(check(lib=TWO, a=f"pub struct A; {text}", b=B_USES_A), "")

    def test_a_parent_may_not_use_a_child_that_uses_it(self) -> None:
        parent, child = "mod c; pub use c::C; pub struct P;", "pub struct C(super::P);"
        self.assertEqual(check(lib="mod p;", p__mod=parent, p__c=child), "")
        self.assertIn("demo::p: a cycle of 2", check(lib="mod p;", p__mod=parent + "fn f(_: C) {}", p__c=child))

    def test_folders_are_compared_as_wholes(self) -> None:
        a = "pub mod low { pub struct L; } mod high { use crate::b::B; }"
        self.assertIn("a, b", check(lib="mod a; mod b;", a=a, b="pub struct B(crate::a::low::L);"))

    def test_a_long_cycle_and_one_through_a_macro(self) -> None:
        a, b, c = "macro_rules! m { () => {} } use crate::b::B;", "pub struct B(crate::c::C);", "pub struct C; m!();"
        self.assertIn("3 modules", check(lib="#[macro_use] mod a; mod b; mod c;", a=a, b=b, c=c))


class UnsafeModules(unittest.TestCase):
    def test_the_attributes_must_match_the_list(self) -> None:
        for source, listed, count in [
            ("#[allow(unsafe_code)] pub mod a {}", {"demo::a"}, 0),
            ("#[allow(unsafe_code)] pub mod a {}", set(), 1),
            ("mod a { #![expect(dead_code, unsafe_code)] }", set(), 1),
            ("mod a {}", {"demo::a"}, 1),
            ("fn f() { #[allow(unsafe_code)] unsafe {} }", set(), 1),
        ]:
            with self.subTest(source), tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_text(source)
                self.assertEqual(len(list(problems([read_crate("demo", Path(file.name))], listed))), count)


if __name__ == "__main__":
    unittest.main()
