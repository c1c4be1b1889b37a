//! Follows statements.

use anyhow::{Result, ensure};

use super::machine::{Machine, Scope, range_item};
use super::syntax::{Expr, Stmt};
use super::value::{Autocast, Context, Object, Value};

/// A loop is left after this many steps: benchmarks repeat one call thousands of times.
const STEPS_OF_A_LOOP: u64 = 50_000;
/// More turns than any program that is meant to end takes.
const MAX_TURNS: u64 = 100_000_000;
/// The methods that change their receiver in a way that matters.
const MUTATORS: &[&str] = &[
    "to",
    "half",
    "bfloat16",
    "float",
    "double",
    "type",
    "append",
    "extend",
    "add_module",
    "insert",
    "pop",
    "update",
];

pub enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
}

impl Machine {
    pub fn execute_all(&mut self, statements: &[Stmt]) -> Result<Flow> {
        for statement in statements {
            match self.execute(statement)? {
                Flow::Next => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Next)
    }

    pub fn execute(&mut self, statement: &Stmt) -> Result<Flow> {
        self.nested(|machine| machine.step(statement))
    }

    fn step(&mut self, statement: &Stmt) -> Result<Flow> {
        match statement {
            Stmt::Expr(expr) => drop(self.evaluate(expr)?),
            Stmt::Assign(targets, expr) => {
                let value = self.evaluate(expr)?;
                targets.iter().try_for_each(|target| self.assign(target, value.clone()))?;
            }
            Stmt::Import { name, path } => self.set(name, Value::Path(path.as_str().into())),
            Stmt::Global(names) => self.forget_outer(names),
            Stmt::Def(code) => {
                self.set(
                    &code.name,
                    Value::Function { code: code.clone(), scope: self.scope, receiver: None },
                );
            }
            Stmt::Class { name, bases, body } => self.define_class(name, bases, body)?,
            Stmt::If(condition, then, otherwise) => {
                return match self.condition(condition)? {
                    Some(holds) => self.execute_all(if holds { then } else { otherwise }),
                    None => {
                        let may_return = self.forget_effects(then)? | self.forget_effects(otherwise)?;
                        Ok(if may_return { Flow::Return(Value::Unknown) } else { Flow::Next })
                    }
                };
            }
            Stmt::For(target, items, body) => return self.for_loop(target, items, body),
            Stmt::While(condition, body) => return self.while_loop(condition, body),
            Stmt::With(contexts, body) => return self.within(contexts, |machine| machine.execute_all(body)),
            Stmt::Return(expr) => return Ok(Flow::Return(self.evaluate(expr)?)),
            Stmt::Break => return Ok(Flow::Break),
            Stmt::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    pub fn condition(&mut self, condition: &Expr) -> Result<Option<bool>> {
        let value = self.evaluate(condition)?;
        Ok(self.truth(&value))
    }

    pub fn within<T>(&mut self, contexts: &[Expr], body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (mut outer_autocast, mut outer_flags) = (None, None);
        for context in contexts {
            match self.evaluate(context)? {
                Value::Context(Context::Autocast(autocast)) => {
                    outer_autocast.get_or_insert(std::mem::replace(&mut self.autocast, autocast));
                }
                Value::Unknown if may_be_autocast(context) => {
                    outer_autocast.get_or_insert(std::mem::replace(&mut self.autocast, Autocast::Unknown));
                }
                Value::Context(Context::Flags(flags)) => {
                    outer_flags.get_or_insert(std::mem::replace(&mut self.flags, flags));
                }
                _ => {}
            }
        }
        let result = body(self);
        self.autocast = outer_autocast.unwrap_or(self.autocast);
        self.flags = outer_flags.unwrap_or(self.flags);
        result
    }

    fn define_class(&mut self, name: &str, bases: &[Expr], body: &[Stmt]) -> Result<()> {
        let base = bases.first().map_or(Ok(Value::None), |base| self.evaluate(base))?;
        let class = match base {
            Value::Class(base) => {
                Object { layer: self.objects[base].layer.clone(), class: Some(base), ..Object::default() }
            }
            other => Object { layer: other.last_name().unwrap_or_default().into(), ..Object::default() },
        };
        let class = self.object(class)?;
        let scope = Scope { parent: Some(self.scope), class: Some(class), ..Scope::default() };
        self.objects[class].attributes = self.in_scope(scope, |machine| {
            machine.execute_all(body)?;
            Ok(machine.scopes[machine.scope].names.clone())
        })?;
        self.set(name, Value::Class(class));
        Ok(())
    }

    fn for_loop(&mut self, target: &Expr, items: &Expr, body: &[Stmt]) -> Result<Flow> {
        let items: Box<dyn Iterator<Item = Value>> = match self.evaluate(items)? {
            Value::Range { start, step, length } => {
                ensure!(length <= MAX_TURNS, "its loop of {length} turns would never end");
                Box::new((0..length).map(move |index| range_item(start, step, index)))
            }
            other => match self.items(&other)? {
                Some(items) => Box::new(items.into_iter()),
                None => {
                    self.assign(target, Value::Unknown)?;
                    return self.unknown_turns(body);
                }
            },
        };
        let start = self.steps;
        for item in items {
            if self.steps - start > STEPS_OF_A_LOOP {
                self.note("a long loop of the script was followed for its first turns only");
                self.assign(target, Value::Unknown)?;
                self.forget_effects(body)?;
                break;
            }
            self.spend(1)?;
            self.assign(target, item)?;
            match self.execute_all(body)? {
                Flow::Break => break,
                flow @ Flow::Return(_) => return Ok(flow),
                Flow::Next | Flow::Continue => {}
            }
        }
        Ok(Flow::Next)
    }

    fn while_loop(&mut self, condition: &Expr, body: &[Stmt]) -> Result<Flow> {
        loop {
            match self.condition(condition)? {
                Some(true) => {}
                Some(false) => return Ok(Flow::Next),
                None => return self.unknown_turns(body),
            }
            match self.execute_all(body)? {
                Flow::Break => return Ok(Flow::Next),
                flow @ Flow::Return(_) => return Ok(flow),
                Flow::Next | Flow::Continue => {}
            }
        }
    }

    /// Follows the first turn of a loop whose length is unknown.
    fn unknown_turns(&mut self, body: &[Stmt]) -> Result<Flow> {
        self.execute_all(body)?;
        Ok(if self.forget_effects(body)? { Flow::Return(Value::Unknown) } else { Flow::Next })
    }

    /// Forgets all that `statements` may have changed, and tells whether they may have returned.
    fn forget_effects(&mut self, statements: &[Stmt]) -> Result<bool> {
        let mut may_return = false;
        for statement in statements {
            self.spend(1)?;
            match statement {
                Stmt::Assign(targets, _) => {
                    targets.iter().try_for_each(|target| self.assign(target, Value::Unknown))?
                }
                Stmt::Expr(call) => self.forget_receiver(call)?,
                Stmt::Def(code) => self.set(&code.name, Value::Unknown),
                Stmt::Class { name, .. } => self.set(name, Value::Unknown),
                Stmt::If(_, then, otherwise) => {
                    may_return |= self.forget_effects(then)? | self.forget_effects(otherwise)?;
                }
                Stmt::For(target, _, body) => {
                    self.assign(target, Value::Unknown)?;
                    may_return |= self.forget_effects(body)?;
                }
                Stmt::While(_, body) | Stmt::With(_, body) => may_return |= self.forget_effects(body)?,
                Stmt::Return(_) => may_return = true,
                Stmt::Import { .. } | Stmt::Global(_) | Stmt::Break | Stmt::Continue => {}
            }
        }
        Ok(may_return)
    }

    fn forget_receiver(&mut self, mut expr: &Expr) -> Result<()> {
        let mut is_changed = false;
        while let Expr::Call(callee, _) = expr
            && let Expr::Attribute(receiver, method) = &**callee
        {
            is_changed |= MUTATORS.contains(&method.as_str());
            if method.starts_with("set_default_") && method != "set_default_device" {
                self.default_dtype = None;
            }
            expr = receiver;
        }
        if is_changed { self.assign(expr, Value::Unknown) } else { Ok(()) }
    }

    /// After `global x`, a function's assignments to `x` stay inside it, and outside `x` is unknown.
    fn forget_outer(&mut self, names: &[Expr]) {
        for name in names {
            let Expr::Name(name) = name else { continue };
            let value = self.get(name).unwrap_or_default();
            for scope in self.visible_scopes().collect::<Vec<_>>() {
                self.scopes[scope].names.entry(name.clone()).and_modify(|outer| *outer = Value::Unknown);
            }
            self.set(name, value);
        }
    }

    pub fn assign(&mut self, target: &Expr, value: Value) -> Result<()> {
        match target {
            Expr::Name(name) => self.set(name, value),
            Expr::Splat(rest) => self.assign(rest, Value::Unknown)?,
            Expr::List(targets) => {
                let items = self.items(&value)?.filter(|items| items.len() == targets.len());
                let items = items.into_iter().flatten().chain(std::iter::repeat(Value::Unknown));
                targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))?;
            }
            Expr::Attribute(owner, name) => match self.evaluate(owner)? {
                Value::Object(id) | Value::Class(id) => {
                    drop(self.objects[id].attributes.insert(name.clone(), value))
                }
                Value::Tensor(_) if name == "data" => self.assign(owner, value)?,
                Value::Path(path) => self.set_flag(&path, name, &value),
                _ => {}
            },
            Expr::Index(owner, index) => match (self.evaluate(owner)?, self.evaluate(index)?) {
                (Value::Dict(dict), Value::Str(key)) => {
                    drop(self.objects[dict].attributes.insert(key.to_string(), value))
                }
                (Value::List(list), index) => {
                    match super::tensor::position(index.int(), self.lists[list].len()) {
                        Some(index) => self.lists[list][index] = value,
                        None => self.assign(owner, Value::Unknown)?,
                    }
                }
                (Value::Dict(_) | Value::Object(_), _) => self.assign(owner, Value::Unknown)?,
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn set_flag(&mut self, owner: &str, name: &str, value: &Value) {
        let flag = self.truth(value);
        if owner.ends_with("cudnn.conv") && name == "fp32_precision" {
            self.flags.allow_tf32 = if let Value::Str(name) = value { Some(&**name == "tf32") } else { None };
        }
        match name {
            _ if owner.rsplit('.').next() != Some("cudnn") => {}
            "benchmark" => self.flags.benchmark = flag,
            "deterministic" => self.flags.deterministic = flag,
            "allow_tf32" => self.flags.allow_tf32 = flag,
            "enabled" if flag == Some(false) => {
                self.note("the text also turns cuDNN off; its cases are run with it")
            }
            _ => {}
        }
    }
}

/// Most contexts that are not understood are profilers, streams and the like, and change nothing.
fn may_be_autocast(context: &Expr) -> bool {
    match context {
        Expr::Call(callee, _) => {
            matches!(&**callee, Expr::Name(name) | Expr::Attribute(_, name) if name.contains("cast"))
        }
        _ => true,
    }
}
