"""The cron routes."""

from django.urls import path

from crons import views

urlpatterns = [
    path("threads/<thread_id>/runs/crons", views.CreateCron.as_view()),
    path("runs/crons", views.CreateCron.as_view()),
    path("runs/crons/search", views.SearchCrons.as_view()),
    path("runs/crons/count", views.CountCrons.as_view()),
    path("runs/crons/<cron_id>", views.CronDetail.as_view()),
]
