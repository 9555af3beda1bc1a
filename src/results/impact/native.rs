//! Finds the C functions that differ between two builds of an executable or a shared library.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSection, ObjectSymbol, Symbol, SymbolKind};
use regex::regex;
use walkdir::WalkDir;

use super::objects::list_changed_functions;
use crate::model::probe::{FLAG_SECTION, compute_native_slot};

/// These decide how the objects are compiled and linked.
pub const BUILD_FILES: [&str; 4] = ["Makefile", "setup.py", "Modules/Setup", "pyconfig.h"];
/// It holds the time of the build, and is compiled again whenever the interpreter is linked.
const BUILD_INFO_SOURCE: &str = "Modules/getbuildinfo.c";
/// These hold the bytecode of the frozen modules.
const FROZEN_SOURCES: [&str; 2] = ["frozen.c", "deepfreeze.c"];

/// The symbol table of a linked binary.
pub struct Binary {
    /// The name of the source file of each of its objects.
    source_names: BTreeSet<String>,
    /// The slots of the functions with each name, which static functions may share. `None` if one
    /// of them has no probe.
    function_slots: HashMap<String, Option<Vec<u32>>>,
}

impl Binary {
    pub fn read(path: &Path) -> Result<Self> {
        let content = fs::read(path)?;
        let file = object::File::parse(&content[..])?;
        let (text_size, flags) = read_layout(&file).context("a binary without probes")?;
        let mut binary = Self { source_names: BTreeSet::new(), function_slots: HashMap::new() };
        for symbol in file.symbols() {
            let name = symbol.name()?.to_owned();
            if symbol.kind() == SymbolKind::File {
                binary.source_names.insert(name);
            } else if symbol.kind() == SymbolKind::Text && symbol.is_definition() {
                let flag = find_flag_address(&file, &symbol).filter(|flag| flags.contains(flag));
                let slot = flag.map(|flag| compute_native_slot(text_size, flag - flags.start));
                let slots = binary.function_slots.entry(name).or_insert(Some(Vec::new()));
                *slots = slots.take().zip(slot).map(|(slots, slot)| [slots, vec![slot]].concat());
            }
        }
        Ok(binary)
    }

    /// Returns `None` unless the binary has `function`, with a probe.
    pub fn get_slots(&self, function: &str) -> Option<&[u32]> {
        self.function_slots.get(function)?.as_deref()
    }

    /// Whether this is the interpreter or libpython, rather than an extension module.
    pub fn is_core(&self) -> bool {
        self.has_function("Py_Initialize")
    }

    pub fn has_function(&self, function: &str) -> bool {
        self.function_slots.contains_key(function)
    }
}

/// Returns the size of the code and the addresses of the flags, unless probe.c cannot map them.
fn read_layout(file: &object::File) -> Option<(u64, Range<u64>)> {
    let get_address = |name| Some(file.symbol_by_name(name)?.address());
    let section = file.section_by_name(FLAG_SECTION)?;
    let flags = section.address()..section.address() + section.size();
    let text_size = get_address("_etext")? - get_address("__ehdr_start")?;
    (get_address("_end")?.checked_sub(flags.end)? < 8).then_some((text_size, flags))
}

/// Decodes the `movb $1, flag(%rip)` that starts `function`, after an optional `endbr64`.
fn find_flag_address(file: &object::File, function: &Symbol) -> Option<u64> {
    let section = file.section_by_index(function.section_index()?).ok()?;
    let code = section.data_range(function.address(), function.size()).ok()??;
    let probe = code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code);
    let [0xc6, 0x05, displacement @ .., 1] = *probe.first_chunk::<7>()? else { return None };
    let next_address = function.address() + (code.len() - probe.len() + 7) as u64;
    next_address.checked_add_signed(i32::from_le_bytes(displacement).into())
}

/// The object files of a build, by their source's path without the extension.
type ObjectFiles = BTreeMap<PathBuf, PathBuf>;

pub struct ObjectComparison {
    roots: [PathBuf; 2],
    object_files: [ObjectFiles; 2],
}

impl ObjectComparison {
    /// `roots` are those of the old and the new build.
    pub fn new(roots: [&Path; 2]) -> Self {
        Self { roots: roots.map(Path::to_owned), object_files: roots.map(list_object_files) }
    }

    /// Returns the functions of `binary`, which is from the old build, that the new build changes.
    /// With `ignores_frozen_code`, the caller accounts for the frozen modules.
    pub fn list_changed_functions(
        &self,
        binary: &Binary,
        ignores_frozen_code: bool,
    ) -> Result<BTreeSet<String>> {
        let [old_files, new_files] = &self.object_files;
        let [old_info, new_info] =
            self.roots.each_ref().map(|root| fs::read(root.join(BUILD_INFO_SOURCE)));
        let has_same_build_info = old_info? == new_info?;
        let mut changed_functions = BTreeSet::new();
        for stem in BTreeSet::from_iter(old_files.keys().chain(new_files.keys())) {
            let source = stem.with_added_extension("c");
            let source_name = source.file_name().unwrap_or_default().to_string_lossy();
            let is_ignored = (has_same_build_info && source_name.starts_with("getbuildinfo"))
                || (ignores_frozen_code && FROZEN_SOURCES.contains(&&*source_name));
            let is_linked = binary.source_names.contains(&*source_name);
            // Nothing shows which binaries contain an object that was not compiled from C.
            if is_ignored || (!is_linked && self.roots[0].join(&source).exists()) {
                continue;
            }
            // setup.py compiles no part of the core, but one of its sources may share a name.
            let mut files = old_files.get(stem).into_iter().chain(new_files.get(stem));
            if binary.is_core() && files.all(|file| self.is_setup_object(file)) {
                continue;
            }
            let (Some(old_file), Some(new_file)) = (old_files.get(stem), new_files.get(stem))
            else {
                ensure!(!is_linked, "{}, whose object only one build has,", source.display());
                continue;
            };
            let read_mtime = |file: &Path| file.metadata()?.modified();
            if read_mtime(old_file)? == read_mtime(new_file)? {
                continue;
            }
            let (old, new) = (fs::read(old_file)?, fs::read(new_file)?);
            if old != new {
                let functions = self.compare_objects(&old, &new);
                changed_functions.extend(
                    functions
                        .map_err(|reason| anyhow::anyhow!("{reason} in {}", source.display()))?,
                );
            }
        }
        // setup.py's objects are not copied into a derived build, which may then lack them all.
        let has_object = |name: &str| {
            let stem = Path::new(name).file_stem();
            old_files.keys().any(|path| path.file_name() == stem)
        };
        let is_own_source = |name: &&String| name.ends_with(".c") && *name != "crtstuff.c";
        if let Some(name) =
            binary.source_names.iter().filter(is_own_source).find(|n| !has_object(n))
            && !regex!(r"^(abi-note|init|static-reloc|elf-init)\.c$").is_match(name)
        {
            bail!("{name}, whose object is missing,");
        }
        Ok(changed_functions)
    }

    fn is_setup_object(&self, file: &Path) -> bool {
        self.roots.iter().any(|root| file.starts_with(root.join("build")))
    }

    fn compare_objects(&self, old: &[u8], new: &[u8]) -> Result<BTreeSet<String>> {
        let sources = std::cell::RefCell::new(HashMap::new());
        let is_moved_line = |path: &str, old_line: u32, new_line: u32| {
            if !regex!(r"^[\w./-]+\.[ch]$").is_match(path) {
                return false;
            }
            let mut sources = sources.borrow_mut();
            let [old_lines, new_lines] = sources.entry(path.to_owned()).or_insert_with(|| {
                self.roots.each_ref().map(|root| {
                    let content = fs::read(root.join(path)).unwrap_or_default();
                    Vec::from_iter(content.split(|&byte| byte == b'\n').map(<[u8]>::to_vec))
                })
            });
            let get_index = |line: u32| (line as usize).wrapping_sub(1);
            let old_text = old_lines.get(get_index(old_line));
            // Only a line with a macro call can expand `__LINE__`.
            old_text.is_some_and(|text| text.contains(&b'(') || text.contains(&b';'))
                && old_text == new_lines.get(get_index(new_line))
        };
        list_changed_functions(old, new, &is_moved_line)
    }
}

fn list_object_files(root: &Path) -> ObjectFiles {
    let is_searched = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || !matches!(entry.file_name().to_str(), Some("Lib" | "Doc" | "Misc"))
    };
    let entries = WalkDir::new(root).into_iter().filter_entry(is_searched).flatten();
    let paths = entries.map(walkdir::DirEntry::into_path);
    let get_stem = |path: &Path| {
        let relative_path = path.strip_prefix(root).ok()?;
        // setup.py repeats the absolute path of a source below `build/temp.PLATFORM`.
        let source = Path::new("/").join(PathBuf::from_iter(relative_path.iter().skip(2)));
        Some(source.strip_prefix(root).unwrap_or(relative_path).with_extension(""))
    };
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "o"))
        .filter_map(|path| Some((get_stem(&path)?, path)))
        .collect()
}
