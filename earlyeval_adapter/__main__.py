from earlyeval_adapter.cli import main

main(prog_name="earlyeval")
