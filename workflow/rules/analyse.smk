from parafovea.jobs.presentation import STATISTICS_TABLE_NAMES, TABLE_NAMES


job = pipeline.declare_job("table", "{table}")


rule table:
    input:
        results=job.select_input("results"),
    output:
        paths.get_table_file("{table," + "|".join(TABLE_NAMES) + "}"),
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    localrule: True
    shell:
        pipeline.shell_command


job = pipeline.declare_job("statistics")


rule statistics:
    input:
        results=job.select_input("results"),
    output:
        [paths.get_table_file(name) for name in STATISTICS_TABLE_NAMES],
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    localrule: True
    shell:
        pipeline.shell_command


job = pipeline.declare_job("hypotheses")


rule hypotheses:
    input:
        results=job.select_input("results"),
    output:
        paths.get_table_file("hypotheses"),
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    localrule: True
    shell:
        pipeline.shell_command


job = pipeline.declare_job("figure", "{figure}")


rule figure:
    input:
        results=job.select_input("results"),
        images=job.select_input("images"),
    output:
        paths.get_figure_file("{figure}", "pdf"),
        paths.get_figure_file("{figure}", "png"),
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    localrule: True
    shell:
        pipeline.shell_command


job = pipeline.declare_job("report")


rule report_page:
    input:
        manifest=job.select_input("manifest"),
        models=job.select_input("models"),
        tables=job.select_input("tables"),
        figures=job.select_input("figures"),
        supplements=job.select_input("supplements"),
    output:
        paths.report_file,
    params:
        job=job.key_pattern,
    log:
        job.log_path,
    conda:
        pipeline.select_environment
    localrule: True
    shell:
        pipeline.shell_command
