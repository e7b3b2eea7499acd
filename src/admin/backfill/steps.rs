//! The order of a backfill's steps, and how it ends for each projection.

use indexmap::IndexSet;

use super::options::{Backfill, Backfilled, Steps};
use super::progress::Stage;
use super::run::Run;
use super::stages::Backfiller;
use crate::app::Target;
use crate::projection::view_of;
use crate::registry::Flag;
use crate::stage::Filling;
use crate::{Error, Result};

impl Backfiller<'_> {
    /// Gives an ending for each name, or with none for each projection that was incomplete.
    pub async fn run(self, names: &[&str], options: &Backfill) -> Result<Vec<(String, Backfilled)>> {
        options.check()?;
        let (stages, states) = (self.stages(names, options).await?, self.registry.views());
        let groups = self.by_source(&stages);
        if options.has_export() && groups.len() > 1 {
            return Err(Error::misuse("an export is of one table, and this needs several; leave out --from"));
        }

        // All scans come first, so that whichever segment ends last finds every one of them done.
        let filling = stages
            .iter()
            .map(|Stage { generation, incomplete, .. }| Filling { generation: *generation, incomplete });
        let filling = &Vec::from_iter(filling);
        let (mut run, mut sources) = (Run { parts: self, options, filling, done: 0 }, Vec::new());
        for group in &groups {
            let mut source = run.open(group).await?;
            if options.steps != Steps::Finish {
                Box::pin(run.scan(group, &mut source)).await?;
            }
            sources.push(source.name().to_owned());
        }
        if options.steps == Steps::Scan {
            return Ok(Vec::new());
        }

        let mut endings = Vec::new();
        for (group, source) in groups.iter().zip(&sources) {
            let mut scanned = Vec::new();
            for stage in group {
                match stage.unfinished_segments(self.records, source, options.segment.total).await? {
                    0 => scanned.push(*stage),
                    // Whoever has ended it has also removed its progress.
                    _ if self.has_been_cleared(stage).await? => {}
                    others => endings.push((stage.target, Backfilled::Waiting(others))),
                }
            }
            Box::pin(run.reread_slots(&scanned)).await?;
            for stage in scanned {
                endings.push((stage.target, Box::pin(run.finish_scanned(stage, &states)).await?));
            }
        }
        for stage in &stages {
            if let Some(view) = stage.view().filter(|view| self.router.app.views[*view].is_derived())
                && !matches!(self.ending_of(stage.target, &endings), Backfilled::Waiting(_))
            {
                endings.push((stage.target, Box::pin(run.derive(stage, view)).await?));
            }
        }

        let (app, is_shadow) = (&self.router.app, |stage: &usize| states[*stage].is_shadow);
        let new =
            Vec::from_iter((0..states.len()).filter(is_shadow).filter(|_| self.includes_replacement(names)));
        if let Some(store) = self.fenced.filter(|_| !new.is_empty()) {
            let built = new.iter().fold(Backfilled::Complete, |all, stage| {
                all.and(self.ending_of(Target::View(*stage), &endings))
            });
            let ending =
                if let Backfilled::Waiting(_) = built { built } else { Box::pin(run.switch(store)).await? };
            endings.extend(new.iter().map(|stage| (Target::View(*stage), ending)));
        }
        Box::pin(self.dropper.retire()).await?;

        let filled =
            stages.iter().map(|stage| &stage.name).chain(new.iter().map(|stage| &app.views[*stage].name));
        let names = match names {
            [] => IndexSet::<_>::from_iter(filled.map(|stage| view_of(stage))),
            _ => names.iter().copied().collect(),
        };
        let ending = |name: &str| Ok((name.into(), self.ending_of(app.target(name)?, &endings)));
        names.into_iter().map(ending).collect()
    }

    /// Each fold alone, and then the stages of each table together. No group is empty.
    fn by_source(self, stages: &[Stage]) -> Vec<Vec<&Stage>> {
        let folds = stages.iter().filter(|stage| stage.view().is_none()).map(|stage| vec![stage]);
        let tables = self.router.tables.iter().map(|table| {
            let reads_it = |view: usize| table.views.contains(&(view as u32));
            Vec::from_iter(stages.iter().filter(|stage| stage.view().is_some_and(reads_it)))
        });
        folds.chain(tables).filter(|group| !group.is_empty()).collect()
    }

    async fn has_been_cleared(self, stage: &Stage) -> Result<bool> {
        Ok(stage.raised_by().is_some()
            && !self.registry.is_raised(stage.generation, Flag::Incomplete).await?)
    }

    /// The ending of a fold, or of a stage together with all that it reads.
    fn ending_of(self, target: Target, endings: &[(Target, Backfilled)]) -> Backfilled {
        let parts = match target {
            Target::Fold(_) => vec![target],
            Target::View(view) => self.router.graph.upstream(view).into_iter().map(Target::View).collect(),
        };
        let own = endings.iter().filter(|(stage, _)| parts.contains(stage));
        own.fold(Backfilled::Complete, |all, (_, ending)| all.and(*ending))
    }
}
