//! Checks the import structure of `src/`: a module imports only modules below it, and no files form a cycle.
//!
//! An import is a `use` or a qualified path outside test code. One that follows a re-export counts as an import of the
//! file that defines the item. A re-export itself is no import.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

use crate::support::list_files;

/// Highest first. The modules that are single files come last, and may import only one another.
const LAYERS: [&str; 19] = [
    "cli",
    "daemon",
    "stdio_proxy",
    "inbound",
    "admin",
    "client_config",
    "session",
    "proxy",
    "view",
    "upstream",
    "launch",
    "stats",
    "spool",
    "catalog",
    "policy",
    "store",
    "config",
    "protocol",
    "http_client",
];

/// The segments of a path below `crate`.
type ModulePath = Vec<String>;
type ImportGraph = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

#[derive(Default)]
struct SourceFile {
    /// By the name that each `use` introduces: its path as written.
    aliases: BTreeMap<String, Vec<String>>,
    /// The paths that the file depends on, as written.
    used_paths: Vec<Vec<String>>,
}

fn parse_source(text: &str) -> SourceFile {
    let compile = |pattern| Regex::new(pattern).unwrap();
    let comments_and_literals =
        compile(r##"(?s)//[^\n]*|\br#".*?"#|\br"[^"]*"|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'"##);
    let code = comments_and_literals.replace_all(text.split("#[cfg(test)]\nmod ").next().unwrap(), " ");
    let use_statement = compile(r"(pub(?:\([^)]*\))? )?\buse ([^;<]+);");
    let body = use_statement.replace_all(&code, " ");
    let body_words: BTreeSet<&str> =
        body.split(|character: char| !character.is_alphanumeric() && character != '_').collect();

    let mut file = SourceFile::default();
    for statement in use_statement.captures_iter(&code) {
        for (path, name) in expand_use_tree(&statement[2], &[]) {
            if statement.get(1).is_none() || body_words.contains(name.as_str()) {
                file.used_paths.push(path.clone());
            }
            file.aliases.insert(name, path);
        }
    }
    let qualified_path = compile(r"\b[a-z_0-9]+(?:::\w+)+");
    file.used_paths.extend(
        qualified_path.find_iter(&body).map(|path| path.as_str().split("::").map(String::from).collect()),
    );
    file
}

/// The paths in a `use` tree below `prefix`, each with the name that it introduces.
fn expand_use_tree(tree: &str, prefix: &[String]) -> Vec<(Vec<String>, String)> {
    let (head, group) =
        tree.split_once('{').map_or((tree, None), |(head, rest)| (head, rest.trim_end().strip_suffix('}')));
    let (head, alias) =
        head.split_once(" as ").map_or((head, None), |(head, alias)| (head, Some(alias.trim())));
    let segments = head.split("::").map(str::trim).filter(|segment| !["", "self", "*"].contains(segment));
    let path: Vec<String> = prefix.iter().cloned().chain(segments.map(String::from)).collect();
    let Some(group) = group else {
        let name = alias.map_or_else(|| path.last().unwrap().clone(), String::from);
        return vec![(path, name)];
    };
    let mut depth = 0;
    let subtrees = group.split(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    });
    subtrees
        .filter(|subtree| !subtree.trim().is_empty())
        .flat_map(|subtree| expand_use_tree(subtree, &path))
        .collect()
}

/// The file that defines the item at `path`, as written in the file `origin`. `None` for an item of another crate.
fn resolve_path(
    files: &BTreeMap<ModulePath, SourceFile>,
    origin: &ModulePath,
    path: &[String],
) -> Option<ModulePath> {
    let mut module = origin.clone();
    for (index, segment) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(segment)].concat();
        // A function may have the name of its module, as in `use stage::stage`.
        let is_module = files.contains_key(&child);
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            _ if is_module => module = child,
            _ => match files[&module]
                .aliases
                .get(segment)
                .filter(|target| target[..] != [segment.clone()] && target[0] != *segment)
            {
                Some(target) => return resolve_path(files, &module, &[target, &path[index + 1..]].concat()),
                None => return (index > 0).then_some(module),
            },
        }
    }
    // A path to a module imports nothing by itself. The qualified paths that start with that module do.
    None
}

fn build_graph(sources: impl IntoIterator<Item = (ModulePath, String)>) -> ImportGraph {
    let files: BTreeMap<_, _> =
        sources.into_iter().map(|(module, text)| (module, parse_source(&text))).collect();
    let list_imports = |(module, file): (&ModulePath, &SourceFile)| {
        let imports = file.used_paths.iter().filter_map(|path| resolve_path(&files, module, path));
        (module.clone(), imports.filter(|import| import != module && !import.is_empty()).collect())
    };
    files.iter().map(list_imports).collect()
}

fn read_sources() -> impl Iterator<Item = (ModulePath, String)> {
    let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"));
    let paths = list_files(root)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"));
    paths.filter(|path| !path.ends_with("src/main.rs")).map(move |path| {
        let relative_path = path.strip_prefix(root).unwrap().with_extension("");
        let segments = relative_path.iter().map(|segment| segment.to_str().unwrap().to_owned());
        (
            segments.filter(|segment| segment != "mod" && segment != "lib").collect(),
            std::fs::read_to_string(&path).unwrap(),
        )
    })
}

/// The imports that are part of a cycle, as `from -> to`.
fn list_cyclic_imports(graph: &ImportGraph) -> Vec<String> {
    let is_reachable = |start: &ModulePath, goal: &ModulePath| {
        let (mut visited, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(module) = pending.pop() {
            if visited.insert(module) {
                pending.extend(&graph[module]);
            }
        }
        visited.contains(goal)
    };
    list_imports_where(graph, |from, to| is_reachable(to, from))
}

fn list_upward_imports(graph: &ImportGraph) -> Vec<String> {
    let get_depth = |module: &ModulePath| {
        LAYERS
            .iter()
            .position(|layer| module.first().is_some_and(|name| name == layer))
            .unwrap_or(LAYERS.len())
    };
    list_imports_where(graph, |from, to| get_depth(to) < get_depth(from))
}

fn list_imports_where(
    graph: &ImportGraph,
    is_selected: impl Fn(&ModulePath, &ModulePath) -> bool,
) -> Vec<String> {
    let imports = graph.iter().flat_map(|(from, imports)| imports.iter().map(move |to| (from, to)));
    imports
        .filter(|(from, to)| is_selected(from, to))
        .map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/")))
        .collect()
}

#[test]
fn imports_point_downward_and_form_no_cycle() {
    let graph = build_graph(read_sources());
    assert!(graph.values().map(BTreeSet::len).sum::<usize>() > graph.len(), "the imports were not found");
    let unlisted_modules =
        graph.keys().filter(|module| module.len() > 1 && !LAYERS.contains(&module[0].as_str()));
    assert_eq!(Vec::from_iter(unlisted_modules), Vec::<&ModulePath>::new(), "add each directory to LAYERS");
    let (upward_imports, cyclic_imports) = (list_upward_imports(&graph), list_cyclic_imports(&graph));
    assert!(
        upward_imports.is_empty() && cyclic_imports.is_empty(),
        "upward: {upward_imports:#?}\ncyclic: {cyclic_imports:#?}"
    );
}

#[test]
fn finds_upward_import_and_cycle_through_reexport() {
    let sources = [
        ("", "pub mod cli; pub mod store;"),
        ("cli", "pub fn run() {}"),
        ("store", "mod first; mod second; pub use first::First; pub use second::Second;"),
        ("store/first", "use super::{Second}; pub struct First(Second);"),
        ("store/second", "pub struct Second(Box<super::First>); fn call() { crate::cli::run() }"),
    ];
    let graph = build_graph(
        sources.map(|(path, text)| (path.split_terminator('/').map(String::from).collect(), text.into())),
    );
    assert_eq!(list_upward_imports(&graph), ["store/second -> cli"]);
    assert_eq!(list_cyclic_imports(&graph), ["store/first -> store/second", "store/second -> store/first"]);
}
