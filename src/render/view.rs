//! One search's records, gathered for drawing.

use serde_json::Value;

use crate::case::axis::Axis;
use crate::journal::{Boundary, Coordinates, Point, Record, Region, Search};

pub struct SearchView<'a> {
    pub search: &'a Search,
    pub points: Vec<&'a Point>,
    pub regions: Vec<&'a Region>,
    pub boundaries: Vec<&'a Boundary>,
}

impl<'a> SearchView<'a> {
    /// Every search in the records. One that was resumed is opened twice, and counts once.
    pub fn all(records: impl IntoIterator<Item = &'a Record>) -> Vec<SearchView<'a>> {
        let mut views: Vec<SearchView> = Vec::new();
        let mut current = None;
        for record in records {
            if let Record::Search(search) = record {
                let is_same = |view: &SearchView| view.search == &**search && view.regions.is_empty();
                current = views.iter().position(is_same).or_else(|| {
                    views.push(SearchView {
                        search,
                        points: Vec::new(),
                        regions: Vec::new(),
                        boundaries: Vec::new(),
                    });
                    Some(views.len() - 1)
                });
            }
            match (record, current.map(|index| &mut views[index])) {
                (Record::Point(point), Some(view)) => view.points.push(point),
                (Record::Region(region), Some(view)) => view.regions.push(region),
                (Record::Boundary(boundary), Some(view)) => view.boundaries.push(boundary),
                _ => {}
            }
        }
        views
    }

    /// The run at a value of the first axis: the last one, which is the one that was believed.
    pub fn point_at(&self, value: &Value) -> Option<&'a Point> {
        let axis = self.search.axes.first()?;
        self.points.iter().rfind(|point| point.at.get(axis) == Some(value)).copied()
    }

    /// How to lay out the search's first or second axis. `None` if it has no such axis or no regions.
    pub fn ruler(&self, index: usize) -> Option<Ruler> {
        let axis = *self.search.axes.get(index)?;
        let ends = |region: &&Region| {
            Some((axis.read_json(region.from.get(&axis)?)?, axis.read_json(region.to.get(&axis)?)?))
        };
        let spans: Vec<(u64, u64)> = self.regions.iter().filter_map(ends).collect();
        let mut values: Vec<u64> = spans.iter().flat_map(|&(from, to)| [from, to]).collect();
        values.sort_unstable();
        values.dedup();
        let is_list = spans.iter().all(|(from, to)| from == to);
        let step = values.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(1);
        Some(Ruler {
            axis,
            first: *values.first()?,
            last: *values.last()?,
            step,
            list: is_list.then_some(values),
        })
    }
}

/// Places an axis's values between 0 and 1. Each value has a cell of equal width.
pub struct Ruler {
    pub axis: Axis,
    pub first: u64,
    pub last: u64,
    step: u64,
    /// The values of an axis that has none between them.
    pub list: Option<Vec<u64>>,
}

impl Ruler {
    pub fn cells(&self) -> u64 {
        self.list.as_ref().map_or((self.last - self.first) / self.step + 1, |list| list.len() as u64)
    }

    /// The start and end of the cell of a value.
    pub fn cell(&self, at: &Coordinates) -> Option<(f64, f64)> {
        let value = self
            .axis
            .read_json(at.get(&self.axis)?)
            .filter(|value| (self.first..=self.last).contains(value))?;
        let index = match &self.list {
            Some(list) => list.binary_search(&value).ok()? as f64,
            None => (value - self.first) as f64 / self.step as f64,
        };
        Some((index / self.cells() as f64, (index + 1.0) / self.cells() as f64))
    }

    pub fn span(&self, region: &Region) -> Option<(f64, f64)> {
        Some((self.cell(&region.from)?.0, self.cell(&region.to)?.1))
    }

    /// The value whose cell holds a position.
    pub fn value_at(&self, position: f64) -> u64 {
        let index = ((position * self.cells() as f64) as u64).min(self.cells() - 1);
        self.list.as_ref().map_or(self.first + index * self.step, |list| list[index as usize])
    }
}
