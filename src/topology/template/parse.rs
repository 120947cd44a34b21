//! A template's text as a tree.

use std::collections::BTreeMap;

use crate::scalar::Scalar;
use crate::topology::budget::MAX_DEPTH;
use crate::topology::error::{Error, Result, fails};

pub struct Tree {
    pub body: Vec<Node>,
    pub defined: BTreeMap<String, Vec<Node>>,
}

pub enum Node {
    Text(String),
    Action(Pipeline),
    /// An `if` or `with`, and each `else if` or `else with` after it.
    Choice {
        arms: Vec<Arm>,
        otherwise: Vec<Node>,
    },
    Range {
        over: Pipeline,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
    Template {
        name: String,
        argument: Option<Pipeline>,
    },
    Break,
    Continue,
}

pub struct Arm {
    pub sets_dot: bool,
    pub condition: Pipeline,
    pub body: Vec<Node>,
}

#[derive(Default)]
pub struct Pipeline {
    pub variables: Vec<String>,
    /// `=`, rather than `:=`.
    pub assigns: bool,
    /// None is empty.
    pub commands: Vec<Vec<Operand>>,
}

pub struct Operand {
    pub term: Term,
    pub fields: Vec<String>,
}

pub enum Term {
    Dot,
    /// Without its `$`.
    Variable(String),
    Function(String),
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(String),
    Pipeline(Pipeline),
}

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

pub fn parse(text: &str, nodes_left: &mut usize) -> Result<Tree> {
    let mut parser = Parser { rest: text, depth: 0, defined: BTreeMap::new(), nodes_left };
    match parser.list()? {
        (body, Ending::Text) => Ok(Tree { body, defined: parser.defined }),
        _ => fails("it has an {{ end }} or {{ else }} too many"),
    }
}

/// What ended a list of nodes. After `Else`, its action is still open.
#[derive(PartialEq)]
enum Ending {
    Text,
    End,
    Else,
}

struct Parser<'t> {
    rest: &'t str,
    depth: usize,
    defined: BTreeMap<String, Vec<Node>>,
    nodes_left: &'t mut usize,
}

impl<'t> Parser<'t> {
    fn count_node(&mut self) -> Result<()> {
        *self.nodes_left = self.nodes_left.checked_sub(1).ok_or(Error::Unknown)?;
        Ok(())
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'t str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn word(&mut self) -> &'t str {
        self.take_while(|c| c.is_alphanumeric() || c == '_')
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches(SPACE);
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.skip_space();
        let before = self.rest;
        self.word() == keyword || {
            self.rest = before;
            false
        }
    }

    fn at_close(&mut self) -> bool {
        self.skip_space();
        self.rest.starts_with("}}") || self.rest.starts_with("-}}")
    }

    fn close(&mut self) -> Result<()> {
        self.skip_space();
        if self.eat("-}}") {
            self.skip_space();
        } else if !self.eat("}}") {
            return self.unexpected();
        }
        Ok(())
    }

    fn unexpected<T>(&self) -> Result<T> {
        if self.rest.contains("}}") { Err(Error::Unknown) } else { fails("it has a {{ that is never closed") }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH { Err(Error::Unknown) } else { parse(self) };
        self.depth -= 1;
        parsed
    }

    fn list(&mut self) -> Result<(Vec<Node>, Ending)> {
        let mut nodes = Vec::new();
        loop {
            self.count_node()?;
            let (mut text, rest) = self.rest.split_at(self.rest.find("{{").unwrap_or(self.rest.len()));
            self.rest = rest;
            let opens = self.eat("{{");
            if self.rest.strip_prefix('-').is_some_and(|rest| rest.starts_with(SPACE)) {
                (text, self.rest) = (text.trim_end_matches(SPACE), &self.rest[2..]);
            }
            nodes.extend((!text.is_empty()).then(|| Node::Text(text.into())));
            if !opens {
                return Ok((nodes, Ending::Text));
            } else if self.eat("/*") {
                self.rest = self.rest.split_once("*/").map_or("", |(_, rest)| rest);
                self.close()?;
            } else if self.keyword("end") {
                return self.close().map(|()| (nodes, Ending::End));
            } else if self.keyword("else") {
                return Ok((nodes, Ending::Else));
            } else {
                nodes.extend(self.nested(Self::action)?);
            }
        }
    }

    /// The nodes up to an `end` or an `else`, and whether it was an `else`.
    fn body(&mut self) -> Result<(Vec<Node>, bool)> {
        self.close()?;
        match self.list()? {
            (_, Ending::Text) => fails("it lacks an {{ end }}"),
            (nodes, ending) => Ok((nodes, ending == Ending::Else)),
        }
    }

    fn last_body(&mut self) -> Result<Vec<Node>> {
        match self.body()? {
            (_, true) => fails("it has an {{ else }} too many"),
            (nodes, false) => Ok(nodes),
        }
    }

    fn action(&mut self) -> Result<Option<Node>> {
        let before = self.rest;
        let node = match self.word() {
            keyword @ ("if" | "with") => return self.choice(keyword).map(Some),
            "range" => {
                let (over, (body, has_else)) = (self.pipeline()?, self.body()?);
                let otherwise = if has_else { self.last_body()? } else { Vec::new() };
                return Ok(Some(Node::Range { over, body, otherwise }));
            }
            keyword @ ("define" | "block" | "template") => return self.named(keyword),
            "break" => Node::Break,
            "continue" => Node::Continue,
            _ => {
                self.rest = before;
                Node::Action(self.pipeline()?)
            }
        };
        self.close().map(|()| Some(node))
    }

    fn choice(&mut self, keyword: &str) -> Result<Node> {
        let mut arms = Vec::new();
        loop {
            let (condition, (body, has_else)) = (self.pipeline()?, self.body()?);
            arms.push(Arm { sets_dot: keyword == "with", condition, body });
            if !has_else || !self.keyword(keyword) {
                return Ok(Node::Choice { arms, otherwise: if has_else { self.last_body()? } else { Vec::new() } });
            }
        }
    }

    fn named(&mut self, keyword: &str) -> Result<Option<Node>> {
        self.skip_space();
        let Term::String(name) = self.term()? else { return Err(Error::Unknown) };
        let argument = if self.at_close() { None } else { Some(self.pipeline()?) };
        if keyword == "template" {
            self.close()?;
        } else {
            let body = self.last_body()?;
            // Go has rules for which of two definitions counts, and Cluster API names the whole template `tpl`.
            if name == "tpl" || self.defined.insert(name.clone(), body).is_some() {
                return Err(Error::Unknown);
            }
        }
        Ok((keyword != "define").then_some(Node::Template { name, argument }))
    }

    fn pipeline(&mut self) -> Result<Pipeline> {
        let mut pipeline = self.declaration();
        loop {
            let mut command = Vec::new();
            while !self.at_close() && !self.rest.starts_with(['|', ')']) {
                command.push(self.operand()?);
            }
            if command.is_empty() {
                return Err(Error::Unknown);
            }
            pipeline.commands.push(command);
            if !self.eat("|") {
                return Ok(pipeline);
            }
        }
    }

    /// A pipeline that so far has only the variables which it sets, if any.
    fn declaration(&mut self) -> Pipeline {
        let (before, mut variables) = (self.rest, Vec::new());
        self.skip_space();
        while variables.len() < 2 && self.eat("$") {
            variables.push(self.word().to_owned());
            self.skip_space();
            let assigns = self.eat("=");
            if assigns || self.eat(":=") {
                return Pipeline { variables, assigns, commands: Vec::new() };
            } else if !self.eat(",") {
                break;
            }
            self.skip_space();
        }
        self.rest = before;
        Pipeline::default()
    }

    fn at_field(&self) -> bool {
        self.rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(|c: char| c.is_alphabetic() || c == '_'))
    }

    fn operand(&mut self) -> Result<Operand> {
        self.count_node()?;
        let mut operand = Operand { term: if self.at_field() { Term::Dot } else { self.term()? }, fields: Vec::new() };
        while self.at_field() && self.eat(".") {
            self.count_node()?;
            operand.fields.push(self.word().into());
        }
        if self.rest.starts_with('-') && !operand.fields.is_empty() {
            return fails("it has a `-` in a field's name, which only `index` can look up");
        }
        let ends = self.rest.starts_with(SPACE) || self.rest.starts_with(['|', ')', '}']);
        if ends { Ok(operand) } else { self.unexpected() }
    }

    fn term(&mut self) -> Result<Term> {
        Ok(match self.rest.as_bytes() {
            [b'0'..=b'9' | b'+' | b'-', ..] | [b'.', b'0'..=b'9', ..] => self.number()?,
            _ if self.eat(".") => Term::Dot,
            _ if self.eat("$") => Term::Variable(self.word().into()),
            _ if self.eat("\"") => Term::String(self.quoted('"')?),
            _ if self.eat("'") => {
                Term::Int(u32::from(self.quoted('\'')?.parse::<char>().map_err(|_| Error::Unknown)?).into())
            }
            _ if self.eat("`") => {
                let text = self.take_while(|c| c != '`');
                if self.eat("`") { Term::String(text.replace('\r', "")) } else { return self.unexpected() }
            }
            _ if self.eat("(") => {
                let inner = self.nested(Self::pipeline)?;
                if self.eat(")") { Term::Pipeline(inner) } else { return fails("it has a ( that is never closed") }
            }
            _ => match self.word() {
                "" => return self.unexpected(),
                "nil" => Term::Nil,
                word @ ("true" | "false") => Term::Bool(word == "true"),
                name => Term::Function(name.into()),
            },
        })
    }

    /// Go's YAML takes its numbers from Go, so the two read alike.
    fn number(&mut self) -> Result<Term> {
        let text = self.take_while(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
        match Scalar::plain(text.into()) {
            Scalar::Integer(whole) => whole.try_into().map(Term::Int).map_err(|_| Error::Unknown),
            Scalar::Float(value) if value.is_finite() && text.contains(['.', 'e', 'E']) => Ok(Term::Float(value)),
            _ => Err(Error::Unknown),
        }
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        let (mut text, mut chars) = (String::new(), self.rest.chars());
        loop {
            text.push(match chars.next() {
                None | Some('\n') => return fails("it has a quote that is never closed"),
                Some('\\') => escaped(&mut chars).ok_or(Error::Unknown)?,
                Some(other) if other != quote => other,
                Some(_) => break,
            });
        }
        self.rest = chars.as_str();
        Ok(text)
    }
}

fn escaped(chars: &mut std::str::Chars) -> Option<char> {
    let letter = chars.next()?;
    let digits = match letter {
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return "abfnrtv\\\"'".find(letter).map(|at| b"\x07\x08\x0c\n\r\t\x0b\\\"'"[at].into()),
    };
    let code = u32::from_str_radix(&chars.take(digits).collect::<String>(), 16).ok()?;
    // Past ASCII, `\x` gives a byte that is no character.
    char::from_u32(code).filter(|character| letter != 'x' || character.is_ascii())
}
