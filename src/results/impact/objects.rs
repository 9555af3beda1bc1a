//! Compares two versions of an object file that has a section for each symbol.
//!
//! A function counts as changed if its code differs, or any file-local data that it can reach: no
//! test can see such data without entering a function that refers to it.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, bail};
use object::{
    File, Object, ObjectSection, ObjectSymbol, Relocation, RelocationTarget, SectionFlags,
    SectionIndex, SectionKind, Symbol, SymbolKind, elf,
};

use crate::model::probe::FLAG_SECTION;

/// GCC moves a function's unlikely blocks to a symbol with this suffix, which has no probe.
const COLD_SUFFIX: &str = ".cold";
/// A `__LINE__` argument is loaded at most this many bytes before its call.
const MAX_ARGUMENT_DISTANCE: u64 = 40;

/// Whether line `old` of the source file `path` has become line `new`.
pub type IsMovedLine<'a> = &'a dyn Fn(&str, u32, u32) -> bool;

/// Returns the names of the functions of `old` that `new` changes or lacks. Fails, with the reason,
/// if a difference cannot be attributed to functions.
pub fn list_changed_functions(
    old: &[u8],
    new: &[u8],
    is_moved_line: IsMovedLine,
) -> Result<BTreeSet<String>> {
    let comparison = Comparison { old: &File::parse(old)?, new: &File::parse(new)?, is_moved_line };
    let (old_symbols, new_symbols) = (list_symbols(comparison.old), list_symbols(comparison.new));
    let mut changed_functions = BTreeSet::new();
    for (name, (section, symbol)) in &old_symbols {
        let is_unchanged = new_symbols.get(name).is_some_and(|(new_section, new_symbol)| {
            symbol.scope() == new_symbol.scope()
                && comparison.has_equal_sections(*section, *new_section, &mut HashSet::new())
        });
        if is_unchanged {
            continue;
        } else if symbol.kind() != SymbolKind::Text {
            bail!("the data of {name}");
        }
        changed_functions.insert(name.trim_end_matches(COLD_SUFFIX).to_owned());
    }
    for (name, (_, symbol)) in &new_symbols {
        // Such a symbol could replace one of a system library.
        let is_foreign = symbol.is_global() && !name.trim_start_matches('_').starts_with("Py");
        if is_foreign && !old_symbols.contains_key(name) {
            bail!("the global symbol {name}");
        }
    }
    let constructors = [comparison.old, comparison.new].map(list_constructor_sections);
    let has_equal_constructors = constructors[0].len() == constructors[1].len()
        && constructors[0].iter().zip(&constructors[1]).all(|(old_index, new_index)| {
            comparison.has_equal_sections(*old_index, *new_index, &mut HashSet::new())
        });
    if !has_equal_constructors {
        bail!("a constructor");
    }
    Ok(changed_functions)
}

/// Lists the functions and the global data that `file` defines, each with its section.
fn list_symbols<'a>(file: &'a File) -> HashMap<&'a str, (SectionIndex, Symbol<'a, 'a>)> {
    let symbols = file.symbols().filter(|s| s.is_global() || s.kind() == SymbolKind::Text);
    symbols.filter_map(|s| Some((s.name().ok()?, (s.section_index()?, s)))).collect()
}

fn list_constructor_sections(file: &File) -> Vec<SectionIndex> {
    let is_constructor = |name: &str| name.starts_with(".init") || name.starts_with(".fini");
    let sections = file.sections().filter(|section| section.name().is_ok_and(is_constructor));
    sections.map(|section| section.index()).collect()
}

/// What a relocation refers to, with the offset from it.
#[derive(PartialEq)]
enum Target<'a> {
    /// A global symbol, or the section of a local function.
    Named(&'a str, i64),
    /// A string or a number that the linker merges with equal ones.
    Constant(&'a [u8], i64),
    /// The compiler numbers the names of local data, so it is compared by content.
    LocalData(SectionIndex, i64),
    /// The byte that the function's probe sets.
    Flag,
}

fn resolve_target<'a>(file: &File<'a>, relocation: &Relocation) -> Option<Target<'a>> {
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    let symbol = file.symbol_by_index(index).ok()?;
    let addend = relocation.addend();
    let Some(section_index) = symbol.section_index().filter(|_| symbol.is_local()) else {
        return Some(Target::Named(symbol.name().ok()?, addend));
    };
    let section = file.section_by_index(section_index).ok()?;
    let offset = symbol.address() as i64 + addend;
    let is_merged = matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(elf::SHF_MERGE));
    if section.name() == Ok(FLAG_SECTION) {
        return Some(Target::Flag);
    } else if section.kind() == SectionKind::Text {
        return Some(Target::Named(section.name().ok()?, offset));
    } else if !is_merged {
        return Some(Target::LocalData(section_index, offset));
    }
    let start = if symbol.kind() == SymbolKind::Section { offset } else { symbol.address() as i64 };
    let data = section.data().ok()?.get(usize::try_from(start).ok()?..)?;
    // The name gives the size of an item: `.rodata.cst16`, or `.rodata.f.str4.8` for wide strings.
    let item = regex::regex!(r"\.(cst|str)(\d+)(\.\d+)?$").captures(section.name().ok()?)?;
    let item_size: usize = item[2].parse().ok().filter(|&size| size > 0)?;
    let length = match &item[1] {
        // A smaller constant may be stored as the end of a larger one.
        "cst" => item_size - start as usize % item_size,
        _ => item_size * data.chunks(item_size).position(|item| item.iter().all(|&b| b == 0))?,
    };
    Some(Target::Constant(data.get(..length)?, offset - start))
}

struct Comparison<'a> {
    old: &'a File<'a>,
    new: &'a File<'a>,
    is_moved_line: IsMovedLine<'a>,
}

impl Comparison<'_> {
    /// The pairs in `visited` are already being compared, and count as equal here.
    fn has_equal_sections(
        &self,
        old_index: SectionIndex,
        new_index: SectionIndex,
        visited: &mut HashSet<(SectionIndex, SectionIndex)>,
    ) -> bool {
        if !visited.insert((old_index, new_index)) {
            return true;
        }
        let (Ok(old), Ok(new)) =
            (self.old.section_by_index(old_index), self.new.section_by_index(new_index))
        else {
            return false;
        };
        let (Ok(old_data), Ok(new_data)) = (old.data(), new.data()) else { return false };
        let old_relocations = Vec::from_iter(old.relocations());
        let new_relocations = Vec::from_iter(new.relocations());
        let has_equal_content = old.size() == new.size()
            && old.kind() == new.kind()
            && (old_data == new_data
                || (old.kind() == SectionKind::Text
                    && self.differs_only_in_line_numbers(old_data, new_data, &old_relocations)));
        has_equal_content
            && old_relocations.len() == new_relocations.len()
            && old_relocations.iter().zip(&new_relocations).all(|(old, new)| {
                (old.0, old.1.flags()) == (new.0, new.1.flags())
                    && self.has_equal_targets(&old.1, &new.1, visited)
            })
    }

    fn has_equal_targets(
        &self,
        old: &Relocation,
        new: &Relocation,
        visited: &mut HashSet<(SectionIndex, SectionIndex)>,
    ) -> bool {
        match (resolve_target(self.old, old), resolve_target(self.new, new)) {
            (
                Some(Target::LocalData(old, old_offset)),
                Some(Target::LocalData(new, new_offset)),
            ) => old_offset == new_offset && self.has_equal_sections(old, new, visited),
            (Some(old), Some(new)) => old == new,
            _ => false,
        }
    }

    /// Assertions and reference counting pass `__FILE__` and `__LINE__`, so in a debug build an edit
    /// changes the code of every function below it. `old` and `new` have the same length.
    fn differs_only_in_line_numbers(
        &self,
        old: &[u8],
        new: &[u8],
        relocations: &[(u64, Relocation)],
    ) -> bool {
        let line_consumer =
            regex::regex!(r"DECREF|NegativeRefcount|assert_fail|AssertFailed|BadInternalCall");
        let mut call_offsets = Vec::new();
        let mut strings = BTreeSet::new();
        for (offset, relocation) in relocations {
            match resolve_target(self.old, relocation) {
                Some(Target::Named(name, _)) if line_consumer.is_match(name) => {
                    call_offsets.push(*offset)
                }
                Some(Target::Constant(text, _)) => strings.extend(str::from_utf8(text)),
                _ => {}
            }
        }
        let is_line_operand = |start: usize| {
            let read_operand =
                |code: &[u8]| Some(u32::from_le_bytes(*code[start..].first_chunk()?));
            let (Some(old_line), Some(new_line)) = (read_operand(old), read_operand(new)) else {
                return false;
            };
            let call_range = start as u64..start as u64 + MAX_ARGUMENT_DISTANCE;
            // The opcodes of `mov $imm32, %reg`.
            matches!(old[start - 1], 0xb8..=0xbf)
                && call_offsets.iter().any(|offset| call_range.contains(offset))
                && strings.iter().any(|path| (self.is_moved_line)(path, old_line, new_line))
        };
        let mut index = 0;
        while let Some(distance) = old[index..].iter().zip(&new[index..]).position(|(a, b)| a != b)
        {
            // A line number has two significant bytes, and either may be the first to differ.
            let difference = index + distance;
            let starts = [difference, difference.saturating_sub(1)];
            match starts.into_iter().find(|&start| start > index && is_line_operand(start)) {
                Some(start) => index = start + 4,
                None => return false,
            }
        }
        true
    }
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests;
