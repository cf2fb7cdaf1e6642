//! Reads an SQL92 filter as the broker's parser would. A client only checks it, and the mock
//! cluster evaluates it.
//!
//! It is stricter in one way. The broker stops at the first word that does not continue the
//! expression and ignores the rest, so it reads `a = 1 ADN b = 2` as `a = 1`.

use self::Expression::*;
use crate::error::printable;

/// Deeper nesting would overflow the stack.
const MAX_DEPTH: usize = 64;
/// Each operator in a row, as in `a = b = c`, nests the expression too.
const MAX_CHAIN: usize = 4;
const TOO_DEEP: &str = "it is nested too deeply";
const KEYWORDS: [&str; 12] = [
    "NOT",
    "AND",
    "OR",
    "BETWEEN",
    "IN",
    "TRUE",
    "FALSE",
    "NULL",
    "IS",
    "CONTAINS",
    "STARTSWITH",
    "ENDSWITH",
];
/// Longest first.
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "=", "<", ">", "(", ")", ",", "+", "-"];
const SPACES: [char; 5] = [' ', '\t', '\n', '\r', '\x0c'];

#[derive(Clone, PartialEq)]
pub(crate) enum Expression {
    Null,
    Boolean(bool),
    Integer(i64),
    Decimal(f64),
    Text(String),
    Property(String),
    Negation(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    IsNull(Box<Self>),
    /// `=`, `<`, `<=`, `>` or `>=`, and its two sides.
    Comparison(&'static str, Box<[Self; 2]>),
    /// The subject, and the two bounds.
    Between(Box<[Self; 3]>),
    In(Box<Self>, Vec<String>),
    /// `CONTAINS`, `STARTSWITH` or `ENDSWITH`, which are false of a null even when negated.
    Search {
        subject: Box<Self>,
        keyword: &'static str,
        text: String,
        is_negated: bool,
    },
}

impl Expression {
    fn number(&self) -> Option<f64> {
        match self {
            Integer(value) => Some(*value as f64),
            Decimal(value) => Some(*value),
            _ => None,
        }
    }

    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Not(self.into()) } else { self }
    }
}

#[derive(PartialEq)]
enum Token {
    /// A keyword or a symbol.
    Word(&'static str),
    Operand(Expression),
    End,
}

type Parsed<T = Expression> = Result<T, &'static str>;

struct Parser<'a> {
    token: Token,
    /// The text from `token` on, and the text after it.
    here: &'a str,
    rest: &'a str,
    depth: usize,
}

/// The error says what is wrong, and where.
pub(crate) fn parse(expression: &str) -> Result<Expression, String> {
    let mut parser = Parser { token: Token::End, here: expression, rest: expression, depth: 0 };
    parser.whole().map_err(|problem| {
        let place = match parser.here {
            "" => "at its end".to_owned(),
            _ => {
                let before = &expression[..expression.len() - parser.here.len()];
                format!("at character {}", before.chars().count() + 1)
            }
        };
        format!("\"{}\" is not a valid SQL92 filter: {problem}, {place}", printable(expression))
    })
}

fn require(holds: bool, problem: &'static str) -> Parsed<()> {
    holds.then_some(()).ok_or(problem)
}

fn as_condition(operand: Expression) -> Parsed {
    let is_value = matches!(operand, Integer(_) | Decimal(_) | Text(_) | Negation(_));
    require(!is_value, "expected a condition").map(|()| operand)
}

fn ordered<const N: usize>(operands: [Expression; N]) -> Parsed<Box<[Expression; N]>> {
    let is_ordered = |it: &_| matches!(it, Property(_) | Negation(_) | Integer(_) | Decimal(_));
    require(operands.iter().all(is_ordered), "only numbers and properties have an order")?;
    Ok(operands.into())
}

impl Parser<'_> {
    fn whole(&mut self) -> Parsed {
        self.advance()?;
        let parsed = self.logic()?;
        require(self.token == Token::End, "expected AND, OR or a comparison")?;
        as_condition(parsed)
    }

    fn logic(&mut self) -> Parsed {
        self.joined("OR", Any, |parser| parser.joined("AND", All, Self::equality))
    }

    fn joined(
        &mut self,
        word: &'static str,
        join: fn(Vec<Expression>) -> Expression,
        part: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let first = part(self)?;
        if self.token != Token::Word(word) {
            return Ok(first);
        }
        let mut parts = vec![as_condition(first)?];
        while self.take(&[word])?.is_some() {
            parts.push(as_condition(part(self)?)?);
        }
        Ok(join(parts))
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        for _ in 0..=MAX_CHAIN {
            if let Some(operator) = self.take(&["=", "<>"])? {
                let right = self.comparison()?;
                require(left != Null && right != Null, "write IS NULL or IS NOT NULL")?;
                let is_mismatch =
                    matches!((&left, &right), (Boolean(_), Integer(_) | Decimal(_) | Text(_)));
                require(!is_mismatch, "these constants cannot be compared")?;
                left = Comparison("=", [left, right].into()).negated_if(operator == "<>");
            } else if self.has("IS")? {
                let is_negated = self.has("NOT")?;
                require(self.has("NULL")?, "expected NULL")?;
                left = IsNull(left.into()).negated_if(is_negated);
            } else {
                return Ok(left);
            }
        }
        Err(TOO_DEEP)
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        for _ in 0..=MAX_CHAIN {
            let is_negated = self.has("NOT")?;
            left = if let Some(keyword) = self.take(&["CONTAINS", "STARTSWITH", "ENDSWITH"])? {
                Search { subject: left.into(), keyword, text: self.text()?, is_negated }
            } else if self.has("BETWEEN")? {
                let low = self.unary()?;
                require(self.has("AND")?, "expected AND")?;
                let high = self.unary()?;
                let is_empty =
                    low.number().zip(high.number()).is_some_and(|(low, high)| low > high);
                let operands = ordered([left, low, high])?;
                require(!is_empty, "the range is empty")?;
                Between(operands).negated_if(is_negated)
            } else if self.has("IN")? {
                require(matches!(left, Property(_)), "IN needs a property before it")?;
                require(self.has("(")?, "expected (")?;
                let mut list = vec![self.text()?];
                while self.has(",")? {
                    list.push(self.text()?);
                }
                require(self.has(")")?, "expected )")?;
                In(left.into(), list).negated_if(is_negated)
            } else if is_negated {
                return Err("expected BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH");
            } else if let Some(operator) = self.take(&["<", "<=", ">", ">="])? {
                Comparison(operator, ordered([left, self.unary()?])?)
            } else {
                return Ok(left);
            };
        }
        Err(TOO_DEEP)
    }

    fn unary(&mut self) -> Parsed {
        self.depth += 1;
        require(self.depth <= MAX_DEPTH, TOO_DEEP)?;
        let is_start = match self.token {
            Token::Word(word) => ["+", "-", "NOT", "(", "TRUE", "FALSE", "NULL"].contains(&word),
            _ => self.token != Token::End,
        };
        require(is_start, "expected a property or a value")?;
        let parsed = match self.advance()? {
            Token::Operand(operand) => operand,
            Token::Word("+") => self.unary()?,
            Token::Word("-") => Negation(self.unary()?.into()),
            Token::Word("NOT") => Not(as_condition(self.unary()?)?.into()),
            Token::Word("(") => {
                let inner = self.logic()?;
                require(self.has(")")?, "expected )").map(|()| inner)?
            }
            Token::Word("NULL") => Null,
            word => Boolean(word == Token::Word("TRUE")),
        };
        self.depth -= 1;
        Ok(parsed)
    }

    fn text(&mut self) -> Parsed<String> {
        let Token::Operand(Text(text)) = &self.token else {
            return Err("expected text in single quotes");
        };
        let text = text.clone();
        self.advance().map(|_| text)
    }

    /// Steps over the token if it is one of `words`.
    fn take(&mut self, words: &[&str]) -> Parsed<Option<&'static str>> {
        match self.token {
            Token::Word(word) if words.contains(&word) => self.advance().map(|_| Some(word)),
            _ => Ok(None),
        }
    }

    fn has(&mut self, word: &str) -> Parsed<bool> {
        Ok(self.take(&[word])?.is_some())
    }

    /// Gives the token that it has stepped over.
    fn advance(&mut self) -> Parsed<Token> {
        self.here = skip_comments(self.rest);
        let (token, length) = read_token(self.here)?;
        self.rest = &self.here[length..];
        Ok(std::mem::replace(&mut self.token, token))
    }
}

fn skip_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(SPACES);
        let line = text.strip_prefix("--").and_then(|it| it.split_once(['\n', '\r']));
        match line.or_else(|| text.strip_prefix("/*")?.split_once("*/")) {
            Some((_, after)) => text = after,
            None => return text,
        }
    }
}

/// The first token, and its length.
fn read_token(text: &str) -> Parsed<(Token, usize)> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$';
    match text.chars().next() {
        None => Ok((Token::End, 0)),
        Some('\'') => {
            // Two quotes in a row stand for one.
            let mut end = 0;
            while text[end..].starts_with('\'') {
                end += text[end + 1..].find('\'').ok_or("the quote is never closed")? + 2;
            }
            Ok((Token::Operand(Text(text[1..end - 1].replace("''", "'"))), end))
        }
        Some('0'..='9' | '.') => read_number(text),
        Some(first) if is_name(first) => {
            let name = &text[..text.find(|c| !is_name(c)).unwrap_or(text.len())];
            let keyword = KEYWORDS.into_iter().find(|it| it.eq_ignore_ascii_case(name));
            Ok((
                keyword.map_or_else(|| Token::Operand(Property(name.into())), Token::Word),
                name.len(),
            ))
        }
        Some('"') => Err("text needs single quotes"),
        Some('!') => Err("write <> for \"is not equal\", and NOT for \"not\""),
        Some(_) => (SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)))
            .map(|symbol| (Token::Word(symbol), symbol.len()))
            .ok_or("SQL92 has no such character"),
    }
}

fn read_number(text: &str) -> Parsed<(Token, usize)> {
    let bytes = text.as_bytes();
    let is_part = |at: &usize| match bytes[*at] {
        b'+' | b'-' => bytes[at - 1].eq_ignore_ascii_case(&b'e'),
        byte => byte.is_ascii_alphanumeric() || byte == b'.',
    };
    let number = &text[..(0..text.len()).take_while(is_part).count()];
    let value = if number.contains(['.', 'e', 'E']) {
        // The broker takes no decimal that is zero.
        let value = number.parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
        Decimal(value.ok_or("not a decimal that the broker takes; write 0 for 0.0")?)
    } else {
        let digits = number.strip_suffix(['l', 'L']).unwrap_or(number);
        let value = digits.parse::<i64>().ok().filter(|_| number == "0" || bytes[0] != b'0');
        Integer(value.ok_or("not a 64-bit whole number without leading zeros")?)
    };
    Ok((Token::Operand(value), number.len()))
}
