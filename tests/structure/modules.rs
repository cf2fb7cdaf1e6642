//! The crate's modules, and what a path means in each. It sees inside macro calls, since it works
//! on tokens. It does not see a dependency that is only a method call.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

use crate::source::{Files, leading_path, rust_files, tokens};

pub static SOURCE: LazyLock<Files> = LazyLock::new(|| rust_files("src"));

pub type Path = Vec<String>;

/// One name of a `use` item.
pub struct Import {
    pub name: String,
    pub path: Path,
    pub visibility: Visibility,
    pub attributes: Vec<syn::Attribute>,
}

pub struct Module {
    pub file: String,
    pub is_test: bool,
    pub imports: Vec<Import>,
    /// All but the `use` items.
    pub items: Vec<Item>,
}

/// What a path leads to, after every import and re-export on the way.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A module, and the rest of the path inside it.
    Internal(String, Path),
    /// In another crate or the prelude, or else a local name.
    External(Path),
}

/// A module is known by its file's path without `.rs` or `/mod.rs`: `src`, `src/config/key`.
pub struct Modules(pub BTreeMap<String, Module>);

impl Modules {
    pub fn parse(files: &Files) -> Self {
        let mut modules = Self(BTreeMap::new());
        for (file, text) in files {
            let endings = ["/mod.rs", "/lib.rs", "/main.rs", ".rs"];
            let id = endings.iter().find_map(|ending| file.strip_suffix(ending)).unwrap();
            let parsed = syn::parse_file(text).unwrap_or_else(|cause| panic!("{file}: {cause}"));
            modules.add(id, file, id.split('/').any(|part| part == "tests"), parsed.items);
        }
        modules
    }

    fn add(&mut self, id: &str, file: &str, is_test: bool, items: Vec<Item>) {
        let mut module = Module { file: file.to_owned(), is_test, imports: vec![], items: vec![] };
        for mut item in items {
            if let Item::Use(item) = &item {
                module.imports.extend(flatten(&item.tree, &[]).into_iter().map(|(name, path)| {
                    Import {
                        name,
                        path,
                        visibility: item.vis.clone(),
                        attributes: item.attrs.clone(),
                    }
                }));
                continue;
            }
            if let Item::Mod(inline) = &mut item
                && let Some((_, items)) = inline.content.take()
            {
                let is_test = is_test || has_attribute(&inline.attrs, "cfg(test)");
                self.add(&format!("{id}/{}", inline.ident), file, is_test, items);
            }
            module.items.push(item);
        }
        self.0.insert(id.to_owned(), module);
    }

    /// What `path` means when it is written in the module `from`.
    pub fn resolve(&self, from: &str, path: &[String]) -> Target {
        let mut at = from.to_owned();
        for (index, segment) in path.iter().enumerate() {
            let child = format!("{at}/{segment}");
            let import = self.0[&at].imports.iter().find(|import| import.name == *segment);
            match (segment.as_str(), import) {
                ("*", _) => break,
                ("self", _) => {}
                ("super", _) => at.truncate(at.rfind('/').unwrap()),
                ("crate", _) if at.starts_with("src/bin/") => {
                    at = Vec::from_iter(at.split('/').take(3)).join("/");
                }
                ("crate", _) => at = "src".to_owned(),
                // Alone, the name of a child module is as likely to be a variable's.
                _ if self.0.contains_key(&child) && path.len() > 1 => at = child,
                (_, Some(import)) if import.path[0] != *segment || self.0.contains_key(&child) => {
                    return self.resolve(&at, &[&import.path, &path[index + 1..]].concat());
                }
                _ if index == 0 => return Target::External(path.to_vec()),
                _ => return Target::Internal(at, path[index..].to_vec()),
            }
        }
        Target::Internal(at, Path::new())
    }
}

impl Module {
    /// The paths in its private imports and its code. A re-export counts only where code names it.
    pub fn used_paths(&self) -> Vec<Path> {
        let imports = self.imports.iter();
        let private = imports.filter(|import| matches!(import.visibility, Visibility::Inherited));
        let mut paths = Vec::from_iter(private.map(|import| import.path.clone()));
        for item in self.items.iter().filter(|item| !matches!(item, Item::Mod(_))) {
            let tokens = tokens(item.to_token_stream());
            for at in 0..tokens.len() {
                let before = |count| at.checked_sub(count).map_or("", |at| tokens[at].as_str());
                let is_member = before(1) == "::" || (before(1) == "." && before(2) != ".");
                let is_visibility = matches!([before(2), before(1)], ["pub", "("] | ["(", "in"]);
                if tokens[at] == "use" {
                    let tree = tokens[at + 1..].split(|token| token == ";").next().unwrap();
                    let tree = syn::parse_str(&tree.join(" "));
                    paths.extend(tree.iter().flat_map(|tree| flatten(tree, &[])).map(|it| it.1));
                } else if !is_member && !is_visibility {
                    paths.push(leading_path(&tokens[at..]));
                }
            }
        }
        paths.retain(|path| !path.is_empty());
        paths.sort();
        paths.dedup();
        paths
    }
}

/// Each name that `tree` imports, with its full path.
fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, Path)> {
    let with = |last: &dyn ToString| [prefix, &[last.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        UseTree::Group(group) => group.items.iter().flat_map(|it| flatten(it, prefix)).collect(),
        UseTree::Name(name) if name.ident == "self" => {
            vec![(prefix.last().unwrap().clone(), with(&"self"))]
        }
        UseTree::Name(name) => vec![(name.ident.to_string(), with(&name.ident))],
        UseTree::Rename(rename) => vec![(rename.rename.to_string(), with(&rename.ident))],
        UseTree::Glob(_) => vec![("*".to_owned(), with(&"*"))],
    }
}

pub fn has_attribute(attributes: &[syn::Attribute], text: &str) -> bool {
    attributes.iter().any(|attribute| tokens(attribute.meta.to_token_stream()).concat() == text)
}
