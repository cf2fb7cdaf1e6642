//! YAML, flattened to dotted keys as Spring does it. Scalars stay text: `0123456` is not a number.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::document::{Document, MAX_DEPTH, MAX_EXPANSION_BYTES, MAX_FILE_BYTES, Malformed, Pair};

/// Flattening repeats a key for everything under it, so one long key could square the size.
const MAX_FLATTENED_BYTES: usize = 16 * MAX_FILE_BYTES;
const TAGGED: &str = "YAML reads a leading `!` as a tag; quote the value";

struct Node {
    shape: Shape,
    flaw: Option<&'static str>,
    line: usize,
    /// Bytes and levels, with aliases counted as what they stand for.
    size: usize,
    height: usize,
}

enum Shape {
    Scalar(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

pub(super) fn parse(text: &str) -> Result<Vec<Document>, Malformed> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, anchors: HashMap::new(), aliased_bytes: 0 };
    let mut flattener = Flattener { path: String::new(), document: Vec::new(), bytes: 0 };
    let mut documents = Vec::new();
    while let Some(root) = reader.node(0)? {
        match &root.shape {
            Shape::Map(_) => flattener.add(&root, root.line)?,
            Shape::Scalar(text) if text.is_empty() => {}
            _ => return refuse(root.line, "expected `key: value`, with a space after the colon"),
        }
        documents.push(std::mem::take(&mut flattener.document));
    }
    Ok(documents)
}

fn refuse<T>(line: usize, problem: impl Into<String>) -> Result<T, Malformed> {
    Err(Malformed { line, problem: problem.into() })
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node>>,
    aliased_bytes: usize,
}

impl Reader<'_> {
    /// The next node, or `None` at the end of its parent or of the file.
    fn node(&mut self, depth: usize) -> Result<Option<Rc<Node>>, Malformed> {
        loop {
            let (event, line) = match self.parser.next() {
                None => return Ok(None),
                Some(Ok((event, span))) => (event, span.start.line()),
                Some(Err(cause)) if cause.info().contains("recursion limit") => {
                    return too_deep(cause.marker().line());
                }
                Some(Err(cause)) if cause.info().contains("anchor") => {
                    let problem = "YAML reads a leading `*` or `&` as an alias; quote the value";
                    return refuse(cause.marker().line(), problem);
                }
                Some(Err(cause)) => {
                    return refuse(cause.marker().line(), format!("bad YAML: {}", cause.info()));
                }
            };
            let (node, anchor) = match event {
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
                Event::Alias(anchor) => return self.alias(anchor, depth, line).map(Some),
                Event::SequenceStart(anchor, _) => (self.parent(Shape::List, depth, line)?, anchor),
                Event::MappingStart(anchor, _) => (self.parent(Shape::Map, depth, line)?, anchor),
                Event::Scalar(text, style, anchor, tag) => {
                    let flaw = tag.filter(|tag| !tag.is_yaml_core_schema()).map(|_| TAGGED);
                    let is_null = style == ScalarStyle::Plain
                        && matches!(&*text, "~" | "null" | "Null" | "NULL");
                    let text = if is_null { String::new() } else { text.into_owned() };
                    let size = text.len() + 1;
                    (Node { shape: Shape::Scalar(text), flaw, line, size, height: 0 }, anchor)
                }
                _ => continue,
            };
            let node = Rc::new(node);
            if anchor != 0 {
                self.anchors.insert(anchor, Rc::clone(&node));
            }
            return Ok(Some(node));
        }
    }

    fn parent(
        &mut self,
        shape: fn(Vec<Rc<Node>>) -> Shape,
        depth: usize,
        line: usize,
    ) -> Result<Node, Malformed> {
        if depth >= MAX_DEPTH {
            return too_deep(line);
        }
        let (mut children, mut size, mut height) = (Vec::new(), 1, 1);
        while let Some(child) = self.node(depth + 1)? {
            size += child.size;
            height = height.max(child.height + 1);
            children.push(child);
        }
        Ok(Node { shape: shape(children), flaw: None, line, size, height })
    }

    fn alias(&mut self, anchor: usize, depth: usize, line: usize) -> Result<Rc<Node>, Malformed> {
        let Some(node) = self.anchors.get(&anchor) else {
            return refuse(line, "an alias stands for the value that holds it");
        };
        self.aliased_bytes += node.size;
        if self.aliased_bytes > MAX_EXPANSION_BYTES {
            return refuse(line, "aliases expand past the limit of 1 MiB");
        }
        if depth + node.height > MAX_DEPTH {
            return too_deep(line);
        }
        Ok(Rc::clone(node))
    }
}

fn too_deep<T>(line: usize) -> Result<T, Malformed> {
    refuse(line, format!("nesting is deeper than the limit of {MAX_DEPTH} levels"))
}

struct Flattener {
    path: String,
    document: Document,
    bytes: usize,
}

impl Flattener {
    fn add(&mut self, node: &Node, line: usize) -> Result<(), Malformed> {
        let parent = self.path.len();
        match &node.shape {
            Shape::Scalar(text) => self.emit(text, line, node.flaw)?,
            Shape::List(items) if items.is_empty() => self.emit("", line, None)?,
            Shape::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.path.push_str(&format!("[{index}]"));
                    self.add(item, item.line)?;
                    self.path.truncate(parent);
                }
            }
            Shape::Map(_) => {
                for (name, line, value) in members(node)? {
                    if parent > 0 {
                        self.path.push('.');
                    }
                    // Spring's `[name]` keeps a map key verbatim, as we always do.
                    let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
                    self.path.push_str(bracketed.unwrap_or(name));
                    self.add(value, line)?;
                    self.path.truncate(parent);
                }
            }
        }
        Ok(())
    }

    fn emit(
        &mut self,
        value: &str,
        line: usize,
        flaw: Option<&'static str>,
    ) -> Result<(), Malformed> {
        self.bytes += self.path.len() + value.len();
        if self.bytes > MAX_FLATTENED_BYTES {
            return refuse(line, "the keys, written out in full, pass the limit of 16 MiB");
        }
        let (key, value) = (self.path.clone(), value.to_owned());
        self.document.push(Pair { key, value, line, flaw });
        Ok(())
    }
}

/// A map's names, lines and values, with those that `<<` merges in and it does not have itself.
fn members(map: &Node) -> Result<Vec<(&str, usize, &Node)>, Malformed> {
    let Shape::Map(children) = &map.shape else {
        return refuse(map.line, "`<<` merges only maps");
    };
    let (mut all, mut merged) = (Vec::new(), Vec::new());
    for pair in children.chunks_exact(2) {
        let (key, value) = (&pair[0], &pair[1]);
        match (&key.shape, &value.shape) {
            (Shape::Scalar(name), Shape::List(maps)) if name == "<<" => merged.extend(maps),
            (Shape::Scalar(name), _) if name == "<<" => merged.push(value),
            (Shape::Scalar(name), _) => all.push((name.as_str(), key.line, &**value)),
            _ => return refuse(key.line, "a key must be text; quote what starts with `{` or `[`"),
        }
    }
    let mut names: HashSet<_> = all.iter().map(|(name, ..)| *name).collect();
    for map in merged {
        all.extend(members(map)?.into_iter().filter(|(name, ..)| names.insert(name)));
    }
    Ok(all)
}
