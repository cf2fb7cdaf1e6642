//! Reads a builder's sources, keeps the winning text of each key, and expands its placeholders.

mod env;
mod expand;
mod files;
mod loader;
mod profiles;
mod sources;
mod spring;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::expand::Expanded;
use self::loader::{Item, Loader, RawValue};
pub(super) use self::sources::{Input, Pairs, Sources, Variables};
use super::diagnostic::{Diagnostic, Report};
use super::key::{Key, Scope};
use super::layer::{Layer, Setting, Source, Stack, Stacks};
use super::literal::{check_filled, unescape, with_escape};
use super::read::Reads;
use super::table::OPTIONS;
use super::value::Kind;

/// Bounds the cost of masking, which searches every value for each secret.
const MAX_OTHER_SECRETS: usize = 64;
const SHELL_DEFAULT: &str = "a shell's `:-`, `:=` or `:?` leaves its last sign in the default; \
                             write ${NAME:default}";

/// Every layer below the run-time one, merged and expanded but not yet typed.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) sources: Arc<Sources>,
    pub(super) stacks: Stacks,
    /// Secrets in other clients' scopes, which this client masks too.
    pub(super) other_secrets: Vec<String>,
    pub(super) report: Report,
    /// Keys whose value could not be expanded, which is already reported.
    pub(super) broken: BTreeSet<Key>,
    /// False if a file could not be read, in which case a missing key is not an error.
    pub(super) complete: bool,
    pub(super) reads: Reads,
}

/// Reads the files, so it may block.
pub(super) fn load(sources: &Arc<Sources>) -> Loaded {
    let (written, profiles, skipped_document, report, reads) = Default::default();
    let mut loader =
        Loader { sources, written, profiles, skipped_document, report, complete: true, reads };
    for spec in OPTIONS {
        if let Some(default) = spec.default {
            let item = Item::new(spec.name, default, Source::Default);
            loader.push(Layer::BuiltIn, Some((Scope::Client, Key::Option(spec.name))), item);
        }
    }
    loader.add_pairs(Layer::CodeDefault, &Source::CodeDefault, &sources.defaults);
    loader.add_inputs();
    loader.add_pairs(Layer::Code, &Source::Code, &sources.code);
    // Last, because a variable can name a custom key only if another layer has spelled it.
    if sources.use_variables {
        loader.add_variables();
    }
    finish(loader, Arc::clone(sources))
}

/// Picks the winners and expands them. What they overrode stays as it was written, so a
/// missing secret file is no error where a variable gives the secret.
fn finish(loader: Loader, sources: Arc<Sources>) -> Loaded {
    let Loader { written, mut report, complete, mut reads, .. } = loader;
    let (mut stacks, mut other_secrets) = (Stacks::new(), Vec::new());
    for RawValue { key, setting, .. } in &written {
        let Some((scope, key)) = key else { continue };
        if sources.target.uses(scope, key) {
            Stack::insert(&mut stacks, key, setting.clone());
        } else if key.is_secret() && other_secrets.len() < MAX_OTHER_SECRETS {
            other_secrets.push(setting.text.clone());
        }
    }
    let hints = report.hints(None);
    let mut expander = expand::Expander::new(&sources, &written, &stacks, &mut reads, hints);
    let mut broken = BTreeSet::new();
    for (key, Stack { top, .. }) in &mut stacks {
        let outcome = expander.value(top.precedence.sequence, 0).and_then(|value| {
            let Expanded { text, holds_secret, used_shell_default } = value;
            (top.text, top.built_from_secret) = (text, holds_secret);
            if used_shell_default && matches!(key, Key::Property(_)) {
                report.warn(Diagnostic::about(&top.source, key, SHELL_DEFAULT));
            }
            check_literal(key, top, used_shell_default)
        });
        if let Err(problem) = outcome {
            report.error(Diagnostic::about(&top.source, key, problem));
            broken.insert(key.clone());
        }
        if key.kind() == Some(Kind::Path) && !top.text.trim().is_empty() {
            let path = sources.locate(top.text.trim(), &top.source);
            top.text = path.to_string_lossy().into_owned();
        }
    }
    expander.notices.into_iter().for_each(|notice| report.note(notice));
    Loaded { sources, stacks, other_secrets, report, broken, complete, reads }
}

/// Rejects a value that is still a placeholder or a ciphertext, or strips its `literal:` prefix.
/// Values set in code are exempt. A filter is left to `resolve`, which knows its type.
fn check_literal(key: &Key, top: &mut Setting, used_shell_default: bool) -> Result<(), String> {
    let (Some(kind), Source::File { .. } | Source::Env(_) | Source::Pairs(_)) =
        (key.kind(), &top.source)
    else {
        return Ok(());
    };
    match unescape(&top.text) {
        None if used_shell_default => return Err(with_escape(SHELL_DEFAULT)),
        _ if kind == Kind::Expression => {}
        Some(text) => top.text = text.to_owned(),
        None => check_filled(&top.text, key.is_secret() || top.built_from_secret, &top.source)?,
    }
    Ok(())
}
