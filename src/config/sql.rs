//! Checks an SQL92 filter as the broker's parser would.
//!
//! It is stricter in one way. The broker stops at the first word that does not continue the
//! expression and ignores the rest, so it reads `a = 1 ADN b = 2` as `a = 1`.

use crate::error::printable;

/// Deeper nesting would overflow the stack.
const MAX_DEPTH: usize = 64;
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

/// What an expression is, as far as the parser's own checks care.
#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Property,
    Negation,
    Boolean,
    Number(f64),
    Text,
    Null,
}

impl Type {
    fn is_constant(self) -> bool {
        matches!(self, Self::Boolean | Self::Number(_) | Self::Text | Self::Null)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    /// A keyword or a symbol.
    Word(&'static str),
    Operand(Type),
    End,
}

type Parsed<T = Type> = Result<T, &'static str>;

struct Parser<'a> {
    token: Token,
    /// The text from `token` on, and the text after it.
    here: &'a str,
    rest: &'a str,
    depth: usize,
}

/// The error says what is wrong, and where.
pub(super) fn check(expression: &str) -> Result<(), String> {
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

fn as_condition(operand: Type) -> Parsed {
    let is_condition =
        matches!(operand, Type::Condition | Type::Property | Type::Boolean | Type::Null);
    require(is_condition, "expected a condition").map(|()| Type::Condition)
}

fn check_ordered(operands: &[Type]) -> Parsed<()> {
    let is_ordered = |it: &Type| matches!(it, Type::Property | Type::Negation | Type::Number(_));
    require(operands.iter().all(is_ordered), "only numbers and properties have an order")
}

impl Parser<'_> {
    fn whole(&mut self) -> Parsed<()> {
        self.advance()?;
        let parsed = self.logic()?;
        require(self.token == Token::End, "expected AND, OR or a comparison")?;
        as_condition(parsed).map(drop)
    }

    /// AND binds tighter than OR, but that changes nothing about what is valid.
    fn logic(&mut self) -> Parsed {
        let mut left = self.equality()?;
        while self.take(&["AND", "OR"])? {
            as_condition(left)?;
            left = as_condition(self.equality()?)?;
        }
        Ok(left)
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        loop {
            if self.take(&["=", "<>"])? {
                let right = self.comparison()?;
                require(left != Type::Null && right != Type::Null, "write IS NULL or IS NOT NULL")?;
                let is_mismatch = left == Type::Boolean && right.is_constant() && right != left;
                require(!is_mismatch, "these constants cannot be compared")?;
            } else if self.take(&["IS"])? {
                self.take(&["NOT"])?;
                require(self.take(&["NULL"])?, "expected NULL")?;
            } else {
                return Ok(left);
            }
            left = Type::Condition;
        }
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        loop {
            let is_negated = self.take(&["NOT"])?;
            if self.take(&["CONTAINS", "STARTSWITH", "ENDSWITH"])? {
                self.text()?;
            } else if self.take(&["BETWEEN"])? {
                let low = self.unary()?;
                require(self.take(&["AND"])?, "expected AND")?;
                let high = self.unary()?;
                check_ordered(&[left, low, high])?;
                let is_empty = matches!((low, high), (Type::Number(a), Type::Number(b)) if a > b);
                require(!is_empty, "the range is empty")?;
            } else if self.take(&["IN"])? {
                require(left == Type::Property, "IN needs a property before it")?;
                require(self.take(&["("])?, "expected (")?;
                self.text()?;
                while self.take(&[","])? {
                    self.text()?;
                }
                require(self.take(&[")"])?, "expected )")?;
            } else if is_negated {
                return Err("expected BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH");
            } else if self.take(&["<", "<=", ">", ">="])? {
                check_ordered(&[left, self.unary()?])?;
            } else {
                return Ok(left);
            }
            left = Type::Condition;
        }
    }

    fn unary(&mut self) -> Parsed {
        self.depth += 1;
        require(self.depth <= MAX_DEPTH, "it is nested too deeply")?;
        let token = self.token;
        let is_start = match token {
            Token::Word(word) => ["+", "-", "NOT", "(", "TRUE", "FALSE", "NULL"].contains(&word),
            _ => token != Token::End,
        };
        require(is_start, "expected a property or a value")?;
        self.advance()?;
        let parsed = match token {
            Token::Operand(operand) => operand,
            Token::Word("+") => self.unary()?,
            Token::Word("-") => self.unary().map(|_| Type::Negation)?,
            Token::Word("NOT") => as_condition(self.unary()?)?,
            Token::Word("(") => {
                let inner = self.logic()?;
                require(self.take(&[")"])?, "expected )").map(|()| inner)?
            }
            Token::Word("NULL") => Type::Null,
            _ => Type::Boolean,
        };
        self.depth -= 1;
        Ok(parsed)
    }

    fn text(&mut self) -> Parsed<()> {
        require(self.token == Token::Operand(Type::Text), "expected text in single quotes")?;
        self.advance()
    }

    /// Steps over the token if it is one of `words`.
    fn take(&mut self, words: &[&str]) -> Parsed<bool> {
        let is_one = matches!(self.token, Token::Word(word) if words.contains(&word));
        if is_one { self.advance().map(|()| true) } else { Ok(false) }
    }

    fn advance(&mut self) -> Parsed<()> {
        self.here = skip_comments(self.rest);
        let (token, length) = read_token(self.here)?;
        (self.token, self.rest) = (token, &self.here[length..]);
        Ok(())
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
            Ok((Token::Operand(Type::Text), end))
        }
        Some('0'..='9' | '.') => read_number(text),
        Some(first) if is_name(first) => {
            let name = &text[..text.find(|c| !is_name(c)).unwrap_or(text.len())];
            let keyword = KEYWORDS.into_iter().find(|it| it.eq_ignore_ascii_case(name));
            Ok((keyword.map_or(Token::Operand(Type::Property), Token::Word), name.len()))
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
        value.ok_or("not a decimal that the broker takes; write 0 for 0.0")?
    } else {
        let digits = number.strip_suffix(['l', 'L']).unwrap_or(number);
        let value = digits.parse::<i64>().ok().filter(|_| number == "0" || bytes[0] != b'0');
        value.ok_or("not a 64-bit whole number without leading zeros")? as f64
    };
    Ok((Token::Operand(Type::Number(value)), number.len()))
}
