from urllib.parse import urlsplit

import click


@click.command("scheduler-config")
@click.option("--url", default="http://127.0.0.1:8888", show_default=True, help="Where the extender listens.")
@click.option("--scheduler-name", default="default-scheduler", show_default=True, help="The name that pods ask for.")
@click.option("--weight", type=click.IntRange(1), default=1, show_default=True, help="Weight of the extender's scores.")
@click.option(
    "--percentage-of-nodes",
    type=click.IntRange(0, 100),
    default=100,
    show_default=True,
    help="Share of the nodes that the scheduler offers; 0 leaves that to the scheduler.",
)
@click.option("--kubeconfig", metavar="FILE", help="The scheduler's own kubeconfig, if it does not run in a pod.")
def command(url: str, scheduler_name: str, weight: int, percentage_of_nodes: int, kubeconfig: str | None) -> None:
    """Print a KubeSchedulerConfiguration that calls the extender.

    \b
    Examples:
      extender scheduler-config > scheduler.yaml
      extender scheduler-config --scheduler-name packing --weight 5
    """
    import yaml

    from extender.scheduler_config import scheduler_config

    if urlsplit(url).scheme not in ("http", "https"):
        raise click.BadParameter("it must start with http:// or https://", param_hint="--url")
    config = scheduler_config(
        url=url, scheduler_name=scheduler_name, weight=weight, percentage_of_nodes=percentage_of_nodes
    )
    if kubeconfig:
        config["clientConnection"] = {"kubeconfig": kubeconfig}
    click.echo(yaml.safe_dump(config, sort_keys=False), nl=False)
