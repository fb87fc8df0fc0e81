"""Writing all that a scored job hands over: the report, the files for a paper, and the results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.evaluation.scores import Scores
from monai_neurotx.io.tables import write_table
from monai_neurotx.modalities import Modality
from monai_neurotx.reporting.charts import Charts
from monai_neurotx.reporting.demographics import demographics, table_one
from monai_neurotx.reporting.headline import headline
from monai_neurotx.reporting.methods import write_methods
from monai_neurotx.reporting.model_methods import describe_model, is_augmented
from monai_neurotx.reporting.report import draw_charts, write_report
from monai_neurotx.reporting.tuning import searches_in, shown_settings, tuned_by_fold
from monai_neurotx.runs import results
from monai_neurotx.runs.run import Run
from monai_neurotx.utils.arrays import Arrays
from monai_neurotx.workflows.steps.local import Local
from monai_neurotx.workflows.steps.tuning.proposals import rounds_of


@dataclass(frozen=True)
class Publication:
    """`splits` are parts of the cohort by name. `settings` are tables under their titles, the job's first."""

    run: Run
    modality: Modality
    cohort: Cohort
    covariates: Covariates
    splits: Mapping[str, Sequence[Scan]]
    settings: Mapping[str, Mapping[str, Any]]
    write_local: Callable[[], Local]

    def write(
        self,
        folder: Path,
        scores: Scores,
        summary: dict[str, Any],
        saliency: Arrays,
        trained: Mapping[str, Any],
    ) -> None:
        """`trained` is the `metrics.json` that holds the learning curves."""
        run, cohort, charts = self.run, self.cohort, Charts(folder / "figures", summary)
        trainings = list(trained["folds"].values()) if "folds" in trained else [trained]
        searches, tuned = searches_in(trained), tuned_by_fold(trained)
        # Figures and the files for a paper take longer than a linear model, and are made of all folds.
        is_fold = folder.parent.name == "folds" and run.record.settings.get("fold") is not None
        local = Local() if is_fold else self.write_local()
        saliency = saliency and saliency | local.marked
        charts.clear()
        caption = None
        if not is_fold:
            draw_charts(charts, scores, trainings)
            caption = self.modality.draw_saliency(
                run, saliency, charts.folder, summary.get("map_agreement", {})
            )
        write_report(
            folder,
            cohort,
            scores,
            summary,
            run=run,
            is_fold=is_fold,
            saliency=caption,
            settings=self.settings,
            augmented=is_augmented(run),
            searches=searches,
            tuned=tuned,
            local=local,
        )
        if not is_fold:
            columns = self.covariates.with_usual(cohort, run.target.column)
            write_table(folder / "demographics.tsv", table_one(cohort, run, columns))
            by_split = demographics({"all": cohort.scans, **self.splits}, run, columns)
            write_table(folder / "demographics_by_split.tsv", by_split)
            training = {"chosen_by": trainings[0].get("chosen_by"), "tuned": tuned}
            model = describe_model(run, summary | training, self.modality.elsewhere)
            write_methods(
                folder / "methods.md",
                cohort,
                summary,
                self.splits,
                run=run,
                job=next(iter(self.settings.values())),
                inside=[*self.modality.methods(run, cohort.scans), *model],
                searches=searches,
                shown_settings=shown_settings,
                rounds_of=rounds_of,
                local=local,
            )
        results.write_results(folder, scores, summary)
        print("\n".join([*headline(summary), f"Results are in {folder}"]), flush=True)
