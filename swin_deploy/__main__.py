from swin_deploy.cli import main

main()
