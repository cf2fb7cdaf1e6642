//! Reads the source. Paths start at the package's root, where cargo runs tests.

use std::collections::BTreeMap;
use std::fs;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The text of each file, by its path.
pub type Files = BTreeMap<String, String>;

pub fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_else(|cause| panic!("{path}: {cause}"))
}

/// Each Rust file at or under `path`.
pub fn rust_files(path: &str) -> Files {
    if path.ends_with(".rs") {
        return Files::from([(path.to_owned(), read(path))]);
    }
    let entries = fs::read_dir(path).into_iter().flatten();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.flat_map(|name| rust_files(&format!("{path}/{name}"))).collect()
}

pub fn files(texts: &[(&str, &str)]) -> Files {
    texts.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect()
}

/// The tokens as one flat list, in which brackets are tokens too, and so is `::`.
pub fn tokens(stream: TokenStream) -> Vec<String> {
    let mut all: Vec<String> = Vec::new();
    let mut is_after_joint_colon = false;
    for tree in stream {
        match &tree {
            TokenTree::Group(group) => {
                let (open, close) = match group.delimiter() {
                    Delimiter::Brace => ("{", "}"),
                    Delimiter::Bracket => ("[", "]"),
                    Delimiter::Parenthesis | Delimiter::None => ("(", ")"),
                };
                all.push(open.to_owned());
                all.extend(tokens(group.stream()));
                all.push(close.to_owned());
            }
            TokenTree::Punct(punct) if punct.as_char() == ':' && is_after_joint_colon => {
                all.last_mut().unwrap().push(':');
            }
            _ => all.push(tree.to_string()),
        }
        is_after_joint_colon = matches!(tree, TokenTree::Punct(punct)
            if punct.as_char() == ':' && punct.spacing() == proc_macro2::Spacing::Joint);
    }
    all
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_') && !token.ends_with(['"', '\'', '#'])
}

/// The segments of the path `a::b::c` that `tokens` start with. Empty if they start with no name.
pub fn leading_path(tokens: &[String]) -> Vec<String> {
    let mut path = Vec::new();
    for pair in tokens.chunks(2).take_while(|pair| is_name(&pair[0])) {
        path.push(pair[0].clone());
        if pair.get(1).is_none_or(|next| next != "::") {
            break;
        }
    }
    path
}
