//! Lists the public API from the source, one line for each item, member and trait impl.
//!
//! A line has no parameter names and no private paths. It names our types as users import them,
//! and other crates' types in full. Auto traits such as `Send` cannot be seen in the source.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Attribute, Fields, FnArg, ImplItem, Item, ItemImpl, Signature, Token, Visibility};

use crate::modules::{Modules, Target, has_attribute};
use crate::source::{Files, is_name, leading_path, tokens};

/// Stands before the name of a type that users cannot import.
const PRIVATE: &str = "private::";

struct Api {
    modules: Modules,
    /// The public name of each public item, by its module and its name there.
    names: BTreeMap<Target, String>,
}

/// A place in the source: a module and, inside a type or an `impl`, what `Self` means.
#[derive(Clone, Copy)]
struct Place<'a> {
    api: &'a Api,
    module: &'a str,
    this: &'a str,
}

pub fn public_api(files: &Files) -> BTreeSet<String> {
    let mut api = Api { modules: Modules::parse(files), names: BTreeMap::new() };
    api.modules.0.values_mut().for_each(|module| expand_macros(&mut module.items));
    let exports = api.exports("src", "");
    api.names = exports.iter().cloned().collect();
    let mut lines = Vec::new();
    for (target, name) in &exports {
        match target {
            Target::External(path) => lines.push(format!("{name}: use {}", path.join("::"))),
            Target::Internal(_, rest) if rest.is_empty() => lines.push(format!("{name}: mod")),
            Target::Internal(module, rest) => {
                let mut items = api.modules.0[module].items.iter();
                let item = items.find(|item| head(item).is_some_and(|head| *head.2 == rest[0]));
                let item = item.unwrap_or_else(|| panic!("{name} is not defined in {module}"));
                lines.extend(Place { api: &api, module, this: name }.item(item));
            }
        }
    }
    for (id, module) in api.modules.0.iter().filter(|(_, module)| !module.is_test) {
        for item in module.items.iter().filter(|_| !id.starts_with("src/bin/")) {
            if let Item::Impl(block) = item {
                lines.extend(Place { api: &api, module: id, this: "Self" }.impl_block(block));
            }
        }
    }
    lines.into_iter().collect()
}

impl Api {
    /// What users can import from the module `id`, which they call `prefix`.
    fn exports(&self, id: &str, prefix: &str) -> Vec<(Target, String)> {
        let module = &self.modules.0[id];
        let defined = (module.items.iter().filter_map(head))
            .filter(|(attributes, visibility, _)| is_public(attributes, visibility))
            .map(|(.., name)| (name.to_string(), vec!["self".to_owned(), name.to_string()]));
        let re_exported = (module.imports.iter())
            .filter(|import| is_public(&import.attributes, &import.visibility))
            .map(|import| (import.name.clone(), import.path.clone()));
        let mut exports = Vec::new();
        for (name, path) in defined.chain(re_exported) {
            assert_ne!(name, "*", "{id}: name each public re-export");
            let target = self.modules.resolve(id, &path);
            if let Target::Internal(child, rest) = &target
                && rest.is_empty()
            {
                exports.extend(self.exports(child, &format!("{prefix}{name}::")));
            }
            exports.push((target, format!("{prefix}{name}")));
        }
        exports
    }
}

impl Place<'_> {
    fn item(self, item: &Item) -> Vec<String> {
        let (name, attributes) = (self.this, head(item).unwrap().0);
        let mut lines = Vec::from_iter(derives(attributes).map(|it| format!("{name}: impl {it}")));
        let text = match item {
            Item::Fn(item) => self.signature(&item.sig),
            Item::Const(item) => format!("const {}", self.text(&item.ty)),
            Item::Type(item) => {
                format!("type{} = {}", self.text(&item.generics), self.text(&item.ty))
            }
            Item::Struct(item) => {
                let fields = self.fields(name, attributes, &item.fields, false, &mut lines);
                format!("struct{}{fields}", self.text(&item.generics))
            }
            Item::Enum(item) => {
                for variant in item.variants.iter().filter(|variant| !is_hidden(&variant.attrs)) {
                    let name = format!("{name}::{}", variant.ident);
                    let fields =
                        self.fields(&name, &variant.attrs, &variant.fields, true, &mut lines);
                    let value = variant.discriminant.as_ref();
                    let value =
                        value.map(|(_, it)| format!(" = {}", self.text(it))).unwrap_or_default();
                    lines.push(format!("{name}: {}variant{fields}{value}", marks(&variant.attrs)));
                }
                let variants = item.variants.iter().map(|variant| variant.ident.to_string());
                format!("enum{}{}", self.text(&item.generics), closed_set(attributes, variants))
            }
            _ => panic!("{name}: teach {} this kind of item", file!()),
        };
        lines.push(format!("{name}: {}{text}", marks(attributes)));
        lines
    }

    /// Adds a line for each public field, and returns what the owner's line says of them.
    fn fields(
        self,
        owner: &str,
        attributes: &[Attribute],
        fields: &Fields,
        in_enum: bool,
        lines: &mut Vec<String>,
    ) -> String {
        let mut names = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            if in_enum || is_public(&field.attrs, &field.vis) {
                let name = field.ident.as_ref().map_or(index.to_string(), ToString::to_string);
                lines.push(format!(
                    "{owner}::{name}: {}field {}",
                    marks(&field.attrs),
                    self.text(&field.ty)
                ));
                names.push(name);
            }
        }
        match fields {
            Fields::Unit => String::new(),
            _ if names.len() < fields.len() => " { .. }".to_owned(),
            _ => closed_set(attributes, names.into_iter()),
        }
    }

    fn impl_block(self, block: &ItemImpl) -> Vec<String> {
        let this = self.text(&block.self_ty);
        if this.contains(PRIVATE) || is_hidden(&block.attrs) {
            return Vec::new();
        }
        let place = Place { this: &this, ..self };
        let generics = place.text(&block.generics);
        let bounds = place.bounds(&block.generics);
        let marked = |attributes: &[Attribute]| marks(&block.attrs) + &marks(attributes);
        let Some((_, path, _)) = &block.trait_ else {
            let member = |item: &ImplItem| match item {
                ImplItem::Fn(it) if is_public(&it.attrs, &it.vis) => {
                    Some((it.sig.ident.clone(), marked(&it.attrs) + &place.signature(&it.sig)))
                }
                ImplItem::Const(it) if is_public(&it.attrs, &it.vis) => {
                    Some((it.ident.clone(), marked(&it.attrs) + "const " + &place.text(&it.ty)))
                }
                _ => None,
            };
            let line = |(name, text)| format!("{this}::{name}: {text}{generics}{bounds}");
            return block.items.iter().filter_map(member).map(line).collect();
        };
        // Only the trait's last name, which is all that a derive gives.
        let name = place.text(path);
        let start = name.split('<').next().unwrap().rfind("::").map_or(0, |at| at + 2);
        let mut line = format!("{this}: {}impl{generics} {}{bounds}", marked(&[]), &name[start..]);
        for item in &block.items {
            if let ImplItem::Type(item) = item {
                line += &format!(", {} = {}", item.ident, place.text(&item.ty));
            }
        }
        let mut words = line
            .split(|c: char| !c.is_alphanumeric() && c != ':')
            .map(|it| it.trim_end_matches(':'));
        let is_ours = |word: &str| {
            let mut names = self.api.names.iter();
            names.any(|(target, name)| name == word && matches!(target, Target::Internal(..)))
        };
        // No program can depend on `Drop`, or on an impl that it cannot name.
        let is_api = words.any(is_ours) && !name.contains(PRIVATE) && name != "Drop";
        Vec::from_iter(is_api.then_some(line))
    }

    fn signature(self, signature: &Signature) -> String {
        let Signature { constness, asyncness, unsafety, generics, inputs, output, .. } = signature;
        let inputs = inputs.iter().map(|input| match input {
            FnArg::Receiver(receiver) => {
                format!("self: {}", Place { this: "Self", ..self }.text(&receiver.ty))
            }
            FnArg::Typed(parameter) => self.text(&parameter.ty),
        });
        let start = self.text(quote!(#constness #asyncness #unsafety fn #generics));
        let output = match output {
            syn::ReturnType::Default => String::new(),
            syn::ReturnType::Type(_, ty) => format!(" -> {}", self.text(ty)),
        };
        format!("{start}({}){output}{}", Vec::from_iter(inputs).join(", "), self.bounds(generics))
    }

    fn bounds(self, generics: &syn::Generics) -> String {
        generics.where_clause.as_ref().map(|it| format!(" {}", self.text(it))).unwrap_or_default()
    }

    /// `code` with each path in its canonical spelling, and without trailing commas.
    fn text(self, code: impl ToTokens) -> String {
        let (all, mut text) = (tokens(code.to_token_stream()), String::new());
        let mut rest = &all[..];
        while let [token, after @ ..] = rest {
            let path = leading_path(rest);
            rest = &rest[(2 * path.len()).max(2) - 1..];
            if text.ends_with(|c: char| c.is_alphanumeric()) && (is_name(token) || token == "&") {
                text.push(' ');
            }
            match (token.as_str(), after.first().map(String::as_str)) {
                _ if !path.is_empty() && !text.ends_with('\'') => text += &self.name(&path),
                (",", None | Some(">" | ")")) => {}
                ("," | ":", _) => text += &format!("{token} "),
                ("+" | "=", _) => text += &format!(" {token} "),
                ("-", Some(">")) => (text, rest) = (text + " -> ", &rest[1..]),
                _ => text += token,
            }
        }
        text
    }

    fn name(self, path: &[String]) -> String {
        let is_defined_here = (self.api.modules.0[self.module].items.iter().filter_map(head))
            .any(|(.., name)| *name == path[0] && path[0].starts_with(char::is_uppercase));
        let prefix = Vec::from_iter(is_defined_here.then(|| "self".to_owned()));
        let target = self.api.modules.resolve(self.module, &[&prefix, path].concat());
        match (&target, self.api.names.get(&target)) {
            _ if path == ["Self"] => self.this.to_owned(),
            (Target::Internal(..), Some(name)) => name.clone(),
            (Target::Internal(..), None) => format!("{PRIVATE}{}", path.last().unwrap()),
            (Target::External(path), _) => {
                let full = path.join("::").replace("::self", "");
                let in_prelude =
                    ["std::future::Future", "std::future::IntoFuture", "std::result::Result"];
                if in_prelude.contains(&&*full) { path.last().unwrap().clone() } else { full }
            }
        }
    }
}

fn head(item: &Item) -> Option<(&[Attribute], &Visibility, &syn::Ident)> {
    Some(match item {
        Item::Const(item) => (&item.attrs, &item.vis, &item.ident),
        Item::Enum(item) => (&item.attrs, &item.vis, &item.ident),
        Item::Fn(item) => (&item.attrs, &item.vis, &item.sig.ident),
        Item::Mod(item) => (&item.attrs, &item.vis, &item.ident),
        Item::Static(item) => (&item.attrs, &item.vis, &item.ident),
        Item::Struct(item) => (&item.attrs, &item.vis, &item.ident),
        Item::Trait(item) => (&item.attrs, &item.vis, &item.ident),
        Item::Type(item) => (&item.attrs, &item.vis, &item.ident),
        Item::Union(item) => (&item.attrs, &item.vis, &item.ident),
        _ => return None,
    })
}

fn is_hidden(attributes: &[Attribute]) -> bool {
    has_attribute(attributes, "doc(hidden)") || has_attribute(attributes, "cfg(test)")
}

fn is_public(attributes: &[Attribute], visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_)) && !is_hidden(attributes)
}

/// The attributes that a program can depend on.
fn marks(attributes: &[Attribute]) -> String {
    let matters = |it: &&Attribute| {
        ["non_exhaustive", "repr", "cfg"].iter().any(|name| it.path().is_ident(name))
    };
    attributes
        .iter()
        .filter(matters)
        .map(|it| tokens(it.to_token_stream()).concat() + " ")
        .collect()
}

/// Without `non_exhaustive`, a new member breaks programs, so the owner's line lists them all.
fn closed_set(attributes: &[Attribute], members: impl Iterator<Item = String>) -> String {
    match has_attribute(attributes, "non_exhaustive") {
        true => " { .. }".to_owned(),
        false => format!(" {{ {} }}", Vec::from_iter(BTreeSet::from_iter(members)).join(", ")),
    }
}

fn derives(attributes: &[Attribute]) -> impl Iterator<Item = String> {
    let lists = attributes.iter().filter(|attribute| attribute.path().is_ident("derive"));
    let parser = Punctuated::<syn::Path, Token![,]>::parse_terminated;
    lists.flat_map(move |list| list.parse_args_with(parser).unwrap()).flat_map(|path| {
        let name = path.segments.last().unwrap().ident.to_string();
        // thiserror's derive implements both.
        (name == "Error").then(|| "Display".to_owned()).into_iter().chain([name])
    })
}

/// Adds the items of a macro that declares a public struct from a list of names, as `totals!` does.
fn expand_macros(items: &mut Vec<Item>) {
    let macros =
        items.iter().filter_map(|item| if let Item::Macro(it) = item { Some(it) } else { None });
    let mut expanded = Vec::new();
    for call in macros.clone().filter(|it| it.ident.is_none()) {
        let definition = macros
            .clone()
            .find(|it| it.ident.as_ref().is_some_and(|name| call.mac.path.is_ident(name)));
        // After the pattern and the two tokens of `=>`.
        let body = definition.and_then(|it| it.mac.tokens.clone().into_iter().nth(3));
        if let Some(TokenTree::Group(body)) = body
            && body.to_string().contains("pub struct")
        {
            let trees = call.mac.tokens.clone().into_iter();
            let names = Vec::from_iter(trees.filter(|it| matches!(it, TokenTree::Ident(_))));
            let file = syn::parse2::<syn::File>(substitute(body.stream(), &names, None));
            expanded.extend(file.into_iter().flat_map(|file| file.items));
        }
    }
    items.extend(expanded);
}

/// Repeats each outer `$(..)*` for all `names`, and drops inner ones, which hold doc comments.
fn substitute(body: TokenStream, names: &[TokenTree], name: Option<&TokenTree>) -> TokenStream {
    let (mut output, mut trees) = (TokenStream::new(), body.into_iter());
    while let Some(tree) = trees.next() {
        match tree {
            TokenTree::Punct(punct) if punct.as_char() == '$' => match trees.next() {
                Some(TokenTree::Group(repeated)) => {
                    trees.next();
                    let each = names.iter().filter(|_| name.is_none());
                    output.extend(each.map(|it| substitute(repeated.stream(), names, Some(it))));
                }
                _ => output.extend(name.cloned()),
            },
            TokenTree::Group(group) => {
                let inside = substitute(group.stream(), names, name);
                proc_macro2::Group::new(group.delimiter(), inside).to_tokens(&mut output);
            }
            other => other.to_tokens(&mut output),
        }
    }
    output
}
