from cosodkit_models.cli import main

main()
