"""One scrape of /metrics, read by Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families

APF = "apiserver_flowcontrol_"


class Metrics:
    def __init__(self, text: str) -> None:
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def total(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def apf(self, name: str, **labels: str) -> float:
        return self.total(APF + name, **labels)
